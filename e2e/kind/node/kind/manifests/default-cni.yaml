# The pod network: each node hands out the range that the controller manager gave it, and routes to those of the others.
apiVersion: v1
kind: ServiceAccount
metadata: { name: network, namespace: kube-system }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: network }
rules: [{ apiGroups: [""], resources: [nodes], verbs: [list] }]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: network }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: network }
subjects: [{ kind: ServiceAccount, name: network, namespace: kube-system }]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: network, namespace: kube-system }
spec:
  selector: { matchLabels: { app: network } }
  template:
    metadata: { labels: { app: network } }
    spec:
      hostNetwork: true
      serviceAccountName: network
      tolerations: [{ operator: Exists }]
      volumes: [{ name: cni, hostPath: { path: /etc/cni/net.d, type: DirectoryOrCreate } }]
      containers:
        - name: network
          image: localhost/kcm-e2e-network:1
          securityContext: { capabilities: { add: [NET_ADMIN] } }
          volumeMounts: [{ name: cni, mountPath: /cni }]
          env: [{ name: OWN, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }]
          command:
            - sh
            - -c
            - |
              trap exit TERM
              nodes='{range .items[*]}{.status.addresses[0].address} {.spec.podCIDR}{"\n"}{end}'
              while true; do
                kubectl get nodes -o jsonpath="$nodes" | while read -r address range; do
                  [ -n "$range" ] || continue
                  if [ "$address" != "$OWN" ]; then
                    ip route replace "$range" via "$address"
                  elif [ ! -e /cni/pods.conflist ]; then
                    echo '{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
                      "dataDir": "/run/cni-ipam", "subnet": "'"$range"'", "routes": [{"dst": "0.0.0.0/0"}]}}]}' >/cni/new
                    mv /cni/new /cni/pods.conflist
                  fi
                done
                sleep 3
              done
