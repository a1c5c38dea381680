# What the node image of node-image.sh adds to a cluster's configuration: it has Debian's etcd, nftables and no DNS server.
networking:
  kubeProxyMode: nftables
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        imageTag: 3.5.16-0
  - |
    kind: InitConfiguration
    skipPhases: [preflight, addon/coredns]
