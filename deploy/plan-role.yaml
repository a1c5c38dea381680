# What `kcm plan` needs. It allows no write. The garbage collector reads the metadata of every kind, and RBAC cannot
# grant metadata alone, so this role's holder can read Secrets:
#   kubectl create clusterrolebinding kcm-plan --clusterrole=kcm-plan --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-plan
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [list, watch]
  # Not on `*`, which would take in pods/exec and nodes/proxy.
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  - apiGroups: [apps]
    resources: [replicasets, deployments, statefulsets, daemonsets, controllerrevisions]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [cluster.k8s.io]
    resources: [machinedeployments, machinesets]
    verbs: [get]
  - apiGroups: ["*"]
    resources: ["*/scale"]
    verbs: [get]
  - apiGroups: [custom.metrics.k8s.io]
    resources: ["*"]
    verbs: [get]
