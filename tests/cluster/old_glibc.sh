#!/usr/bin/env bash
# Serves a request from a root with glibc 2.28 and no other part of this system, and compares it with a local rank.
# Usage, as root: tests/cluster/old_glibc.sh BUILD_FOLDER [ROOT]
# ROOT is made with micromamba if it is missing, and kept.
set -euo pipefail

lockstep=$(realpath "${1:?Name a build folder, such as build/test.}")/bin/lockstep
root=$(realpath -m "${2:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstep-dev/glibc-2.28}")
model=$(realpath "$(dirname "$0")/../fixtures/llama")

if [[ ! -L $root/bin/sh ]]; then
  micromamba create --quiet --yes --prefix "$root/tools" --channel conda-forge \
    sysroot_linux-64=2.28 bash coreutils findutils
  sysroot=$root/tools/x86_64-conda-linux-gnu/sysroot
  mkdir -p "$root"/{bin,dev,etc,home,proc,tmp,usr/bin}
  cp -a "$sysroot/lib64" "$root/"
  cp "$sysroot/usr/bin/getconf" "$root/usr/bin/"
  ln -s /tools/bin/bash "$root/bin/sh"
fi
rm -rf "${root:?}/home/.cache"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cat >"$scratch/enter" <<SCRIPT
mount --rbind /dev '$root/dev' && mount --rbind /proc '$root/proc' &&
  exec chroot '$root' /tools/bin/env -i HOME=/home PATH=/usr/bin:/tools/bin "\$@"
SCRIPT
echo "old slots=2 ssh=no wrapper=\"unshare --mount sh $scratch/enter\"" >"$scratch/hostfile"

digest() {
  "$lockstep" generate --model "$model" --device cpu --prompt "The ferry" --max-new-tokens 16 --json "$@" |
    grep -o '"logits_digest": *"[0-9a-f]*"'
}

unshare --mount sh "$scratch/enter" getconf GNU_LIBC_VERSION
"$lockstep" doctor --hostfile "$scratch/hostfile" --device cpu
here=$(digest)
there=$(digest --hostfile "$scratch/hostfile")
printf 'here:  %s\nthere: %s\n' "$here" "$there"
[[ $here == "$there" ]]
