#!/usr/bin/env bash
# Prints a folder that holds etcd, kube-apiserver, kube-controller-manager, kube-scheduler, kubectl and helm.
# Usage: get-binaries.sh FOLDER   (where to put them if they have to be fetched)
set -euo pipefail

kubernetes_version=${KCM_KUBERNETES_VERSION:-1.34.3}
etcd_version=3.5.16
helm_version=3.19.0
kubernetes_url=${KCM_KUBERNETES_URL:-https://dl.k8s.io/release}
etcd_url=${KCM_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
helm_url=${KCM_HELM_URL:-https://get.helm.sh}

fail() {
  echo "get-binaries: $*" >&2
  exit 1
}

# download URL FILE SUM
download() {
  curl -fsSL --retry 3 -o "$2" "$1" || fail "cannot download $1"
  [ "$(sha256sum "$2" | cut -d ' ' -f 1)" = "$3" ] || fail "$1 does not match its published SHA-256 sum"
}

from_releases() {
  local arch url sum etcd
  case "$(uname -sm)" in
    "Linux x86_64") arch=amd64 ;;
    "Linux aarch64") arch=arm64 ;;
    *) fail "no kube-apiserver is released for $(uname -sm); set KUBEBUILDER_ASSETS" ;;
  esac
  mkdir -p "$target/bin"
  for name in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
    url=$kubernetes_url/v$kubernetes_version/bin/linux/$arch/$name
    sum=$(curl -fsSL --retry 3 "$url.sha256") || fail "cannot download $url.sha256"
    download "$url" "$target/bin/$name" "$sum"
    chmod +x "$target/bin/$name"
  done
  etcd=etcd-v$etcd_version-linux-$arch
  url=$etcd_url/v$etcd_version
  sum=$(curl -fsSL --retry 3 "$url/SHA256SUMS") || fail "cannot download $url/SHA256SUMS"
  download "$url/$etcd.tar.gz" "$target/etcd.tar.gz" "$(awk -v name="$etcd.tar.gz" '$2 == name { print $1 }' <<<"$sum")"
  tar -xzf "$target/etcd.tar.gz" -C "$target/bin" --no-same-owner --strip-components 1 "$etcd/etcd"
  url=$helm_url/helm-v$helm_version-linux-$arch.tar.gz
  sum=$(curl -fsSL --retry 3 "$url.sha256sum") || fail "cannot download $url.sha256sum"
  download "$url" "$target/helm.tar.gz" "${sum%% *}"
  tar -xzf "$target/helm.tar.gz" -C "$target/bin" --no-same-owner --strip-components 1 "linux-$arch/helm"
  rm "$target"/*.tar.gz
}

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
  for name in etcd kube-apiserver; do
    [ -x "$KUBEBUILDER_ASSETS/$name" ] || fail "KUBEBUILDER_ASSETS ($KUBEBUILDER_ASSETS) has no $name"
  done
  realpath "$KUBEBUILDER_ASSETS"
  exit
fi

target=$(realpath -m "${1:?usage: get-binaries.sh FOLDER}")/kubernetes-$kubernetes_version
if [ ! -e "$target/complete" ] || [ ! -e "$target/bin/helm" ]; then
  echo "Fetching Kubernetes $kubernetes_version, etcd and Helm into $target" >&2
  rm -rf "$target"
  if conda=$(command -v micromamba || command -v conda); then
    "$conda" create -y -q -p "$target" --override-channels -c conda-forge etcd \
      kubernetes-{server,client}="$kubernetes_version" "kubernetes-helm=${helm_version%%.*}" >&2
  else
    from_releases
  fi
  touch "$target/complete"
fi
echo "$target/bin"
