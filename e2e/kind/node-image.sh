#!/usr/bin/env bash
# Assembles a node image for kind from Debian 13's packages and conda-forge's Kubernetes, for machines without an image
# registry. It holds every image that the cluster needs. Run it as root, with mmdebstrap and Docker installed.
# Usage: node-image.sh KUBERNETES_BINARIES IMAGE
set -euo pipefail

binaries=${1:?usage: node-image.sh KUBERNETES_BINARIES IMAGE} node_image=${2:?}
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

packages=systemd,systemd-sysv,dbus,containerd,runc,containernetworking-plugins,etcd-server,busybox
packages+=,iproute2,iptables,nftables,conntrack,mount,procps
mmdebstrap --quiet --variant=essential --include="$packages" trixie "$root"
for name in kubeadm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
  install "$binaries/$name" "$root/usr/bin"
done
cp -r "$here/node/." "$root"
install "$here/../../deploy/with-libraries.sh" "$root/usr/local/bin"

version=$("$binaries/kubeadm" version -o short)
echo "$version" >"$root/kind/version"
stock_images=$("$binaries/kubeadm" config images list --kubernetes-version "$version")
stock() { grep "/$1:" <<<"$stock_images"; }
sed -i "s|PAUSE_IMAGE|$(stock pause)|" "$root/etc/containerd/config.toml"

# preload IMAGE ENTRYPOINT PROGRAM...
# The image is saved under a name of our own and renamed in the node, so that it replaces none that Docker has.
preload() {
  local image=$1 entrypoint=$2 own=localhost/kcm-e2e-part:$((++count))
  shift 2
  # `true` brings the loader, which conda-forge's static programs ask for although ldd does not say so.
  chroot "$root" with-libraries.sh /part /usr/bin/true "$@"
  if [ -e "$root/part/usr/local/bin/busybox" ]; then
    chroot "$root/part" /usr/local/bin/busybox --install -s /usr/local/bin
  fi
  mkdir -m 1777 "$root/part/tmp"
  tar -c -C "$root/part" . | docker import -c 'ENV PATH=/usr/local/bin' -c "ENTRYPOINT $entrypoint" - "$own" >/dev/null
  docker save -o "$root/kind/images/$count.tar" "$own"
  docker rmi "$own" >/dev/null
  echo "$count.tar $own $image" >>"$root/kind/images/names"
  rm -r "$root/part"
}

count=0
mkdir -p "$root/kind/images" "$root/etc/kubernetes/manifests"
for name in kube-apiserver kube-controller-manager kube-scheduler; do
  preload "$(stock $name)" '[]' "/usr/bin/$name"
done
preload "$(stock kube-proxy)" '[]' /usr/bin/kube-proxy /usr/sbin/nft
preload "$(stock etcd | cut -d : -f 1):3.5.16-0" '[]' /usr/bin/etcd
preload "$(stock pause)" '["sh", "-c", "trap exit TERM; sleep infinity & wait"]' /usr/bin/busybox
preload localhost/kcm-e2e-network:1 '[]' /usr/bin/busybox /usr/bin/kubectl
preload busybox:1.37 '[]' /usr/bin/busybox
rm "$root"/usr/bin/{kube-*,etcd} "$root"/etc/systemd/system/*.wants/{etcd,getty}*
ln -s ../kubelet.service "$root/etc/systemd/system/multi-user.target.wants"
# These would change the host's kernel, or call the Debian mirror.
for unit in systemd-sysctl.service systemd-binfmt.service console-getty.service timers.target; do
  ln -s /dev/null "$root/etc/systemd/system/$unit"
done

tar -c -C "$root" . | docker import -c 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin container=docker' \
  -c 'ENTRYPOINT ["/usr/local/bin/boot"]' - "$node_image" >/dev/null
echo "Made $node_image"
