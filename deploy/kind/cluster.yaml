# A cluster whose only controller manager is kcm. From the root of the repository:
#   make image && kind create cluster --config deploy/kind/cluster.yaml --image kindest/node:v1.34.3
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
nodes:
  - role: control-plane
    extraMounts:
      - { hostPath: deploy/kubeadm, containerPath: /kcm/patches, readOnly: true }
      - { hostPath: target/image, containerPath: /kcm/image, readOnly: true }
      - hostPath: deploy/kind/load-image.conf
        containerPath: /etc/systemd/system/kubelet.service.d/20-kcm.conf
        readOnly: true
    kubeadmConfigPatches:
      - |
        kind: InitConfiguration
        patches:
          directory: /kcm/patches
  - role: worker
