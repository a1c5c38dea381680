# What `kcm plan` needs. It allows no write. Bind it to whoever runs the plan:
#   kubectl create clusterrolebinding kcm-plan --clusterrole=kcm-plan --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-plan
rules:
  - apiGroups: [""]
    resources: [pods, replicationcontrollers]
    verbs: [get, list, watch]
---
# Only for planning bootstrapsigner and tokencleaner. It lets its holder read Secrets, so bind it in two namespaces:
#   kubectl -n kube-system create rolebinding kcm-plan --clusterrole=kcm-plan-bootstrap --user=USER
#   kubectl -n kube-public create rolebinding kcm-plan --clusterrole=kcm-plan-bootstrap --user=USER
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kcm-plan-bootstrap
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, watch]
