#!/usr/bin/env bash
# Makes an image of a kcm binary and the C libraries that it was linked to, and saves it as an archive too.
# Usage: image.sh BINARY IMAGE ARCHIVE
set -euo pipefail

binary=${1:?usage: image.sh BINARY IMAGE ARCHIVE} image=${2:?} archive=${3:?}
here=$(dirname "$0")
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
umask 022
chmod 755 "$root"

"$here/with-libraries.sh" "$root" "$binary"
strip "$root/usr/local/bin/kcm"
ln -s kcm "$root/usr/local/bin/kube-controller-manager"
install -D -m 644 "$here/../LICENSE" "$root/usr/share/doc/kcm/LICENSE"
mkdir -p "$root/etc" "$(dirname "$archive")"
echo 'hosts: files dns' >"$root/etc/nsswitch.conf"

tar -c -C "$root" --owner=0 --group=0 . |
  docker import -c 'ENV PATH=/usr/local/bin' -c 'ENTRYPOINT ["kcm"]' - "$image" >/dev/null
docker run --rm --network=none "$image" --version
docker save -o "$archive" "$image"
echo "Made $image, and saved it in $archive"
