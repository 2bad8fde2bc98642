#!/usr/bin/env bash
# Builds and packs what check.py runs, for a GPU host that has no build tools: the programs and their libraries.
# The host's own C and C++ run-time libraries are used, so they must be no older than this computer's.
set -euo pipefail

if [ $# -ne 1 ]; then
  echo "Usage: $0 ARCHIVE.tar.xz" >&2
  exit 2
fi
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
(cd "$root" && cmake --preset gpu && cmake --build --preset gpu --parallel "$(packaging/jobs.sh)")
build=$root/build/gpu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

mkdir "$folder"/{bin,lib,tests}
for path in "$build"/{bin/lockstep{,-node},lib/liblockstep-cuda[0-9]*.so,tests/{test_kernels,test_model,test_runtime,time_gemms,time_steps}}; do
  file=${path#"$build"/}
  strip -o "$folder/$file" "$build/$file"
  ldd "$build/$file"
done | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
  xargs cp --dereference --target-directory "$folder/lib"
tar --directory "$folder" --create . | xz -3 >"$1"
