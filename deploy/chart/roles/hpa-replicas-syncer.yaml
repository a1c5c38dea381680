# What hpa-replicas-syncer needs. With --use-service-account-credentials the binding below is enough. Without, bind
# the role to the user of kcm:
#   kubectl create clusterrolebinding kcm-hpa-replicas-syncer-user --clusterrole=kcm-hpa-replicas-syncer --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-hpa-replicas-syncer
rules:
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # To notice new kinds.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Repeat these two rules for each other kind that your autoscalers target.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, patch]
  - apiGroups: [apps]
    resources: [deployments/scale, statefulsets/scale]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcm-hpa-replicas-syncer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcm-hpa-replicas-syncer
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: hpa-replicas-syncer
