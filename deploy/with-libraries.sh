#!/usr/bin/env bash
# Copies programs to FOLDER/usr/local/bin, and the shared libraries that they load to their places under FOLDER.
# Usage: with-libraries.sh FOLDER PROGRAM...
set -euo pipefail

folder=${1:?usage: with-libraries.sh FOLDER PROGRAM...}
shift
for program; do
  install -D -t "$folder/usr/local/bin" "$program"
  # ldd fails on a static program.
  { ldd "$program" 2>/dev/null || true; } | { grep -o '/[^ ]*' || true; } | while read -r library; do
    install -D "$library" "$folder$library"
  done
done
