# What instanceset needs. With --use-service-account-credentials the binding below is enough. Without, bind the role
# to the user of kcm:
#   kubectl create clusterrolebinding kcm-instanceset-user --clusterrole=kcm-instanceset --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-instanceset
rules:
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instancesets]
    verbs: [get, list, watch, patch]
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instances]
    verbs: [get, list, watch, create, update, patch, delete]
  # The finalizers are for blockOwnerDeletion, where the server enforces that.
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instancesets/status, instances/status, instancesets/finalizers, instances/finalizers]
    verbs: [update]
  # The headless Service, and assistant objects. Without `escalate` and `bind`, a copied Role or RoleBinding can grant
  # no more than this role has.
  - apiGroups: [""]
    resources: [services, configmaps, secrets, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
  # A failed role probe is reported on the pod's Component.
  - apiGroups: [apps.kubeblocks.io]
    resources: [components]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kcm-instanceset
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kcm-instanceset
subjects:
  - kind: ServiceAccount
    namespace: kube-system
    name: instance-set-controller
---
# In a member cluster, for the user of the context through which the control cluster's kcm reaches it:
#   kubectl create clusterrolebinding kcm-instanceset-member --clusterrole=kcm-instanceset-member --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-instanceset-member
rules:
  - apiGroups: [workloads.kubeblocks.io]
    resources: [instances]
    verbs: [list, watch, create, update, patch, delete]
