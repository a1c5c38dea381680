# The controllers to run, by name. Nothing else in the cluster may run them: this release has a Lease of its own.
# Add-ons alone get only their own roles. Any other controller brings the rights of kube-controller-manager.
controllers: []

image: localhost/kcm:0.1.0
imagePullSecrets: []
replicas: 2

# More flags, such as --concurrent-replicaset-syncs=10.
flags: []
# More RBAC rules, such as those for the kinds that hpa-replicas-syncer scales.
rules: []

resources:
  requests: { cpu: 50m, memory: 64Mi }
nodeSelector: {}
tolerations: []
# For the files that flags name.
volumes: []
volumeMounts: []
