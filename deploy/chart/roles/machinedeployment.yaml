# What machinedeployment needs. With --use-service-account-credentials the binding below is enough. Without, bind
# the role to the user of kcm:
#   kubectl create clusterrolebinding kcm-machinedeployment-user --clusterrole=kcm-machinedeployment --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-machinedeployment
rules:
  - apiGroups: [cluster.k8s.io]
    resources: [machinedeployments]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.k8s.io]
    resources: [machinesets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.k8s.io]
    resources: [machines]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [cluster.k8s.io]
    resources: [machinedeployments/status, machinesets/status]
    verbs: [patch]
  # For blockOwnerDeletion, where the server enforces that.
  - apiGroups: [cluster.k8s.io]
    resources: [machinedeployments/finalizers, machinesets/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcm-machinedeployment
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcm-machinedeployment
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: machinedeployment-controller
