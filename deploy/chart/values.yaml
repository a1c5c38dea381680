# The controllers to run, by name. Nothing else in the cluster may run them: this release has a Lease of its own.
controllers: []
# Add-ons get their own roles. Any other controller needs this, which gives the pods kube-controller-manager's rights.
grantManagerRights: false

image: localhost/kcm:0.1.0
imagePullSecrets: []
replicas: 2

# More flags, such as --concurrent-replicaset-syncs=10.
flags: []
# More RBAC rules under the name of an add-on, such as those for the kinds that hpa-replicas-syncer scales.
rules: {}

resources:
  requests: { cpu: 50m, memory: 64Mi }
nodeSelector: {}
tolerations: []
# For the files that flags name.
volumes: []
volumeMounts: []
