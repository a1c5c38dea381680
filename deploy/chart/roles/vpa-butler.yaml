# What vpa-butler needs. With --use-service-account-credentials the binding below is enough. Without, bind the role to
# the user of kcm:
#   kubectl create clusterrolebinding kcm-vpa-butler-user --clusterrole=kcm-vpa-butler --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-vpa-butler
rules:
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcm-vpa-butler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcm-vpa-butler
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: vpa-butler
