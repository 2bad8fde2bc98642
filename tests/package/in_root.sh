#!/usr/bin/env bash
# Runs a command in a minimal Debian 12 root. What it changes is kept in LAYER, so each new LAYER is a fresh machine.
# Mounts and processes live in namespaces of their own, and end with the command.
# Usage, as root: tests/package/in_root.sh [--offline] LAYER COMMAND...
#
# The bare root is made once with debootstrap, in LOCKSTEP_BARE_ROOT. If LOCKSTEP_ROOT_HOOK names a program, it is run
# first with the path of the mounted root, to share a compiler cache, say.
set -euo pipefail

bare=${LOCKSTEP_BARE_ROOT:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstep-dev/bare-root}

make_bare_root() {
  echo "Making a minimal Debian 12 in $bare" >&2
  mkdir -p "$bare"
  unshare --mount debootstrap --variant=minbase bookworm "$bare" >"$bare.log" 2>&1 || {
    echo "debootstrap failed. See $bare.log" >&2
    exit 1
  }
}

mount_devices() {
  local dev=$1 name
  mount -t tmpfs -o mode=755 tmpfs "$dev"
  for name in null zero full random urandom tty; do
    touch "$dev/$name"
    mount --bind "/dev/$name" "$dev/$name"
  done
  mkdir "$dev/pts" "$dev/shm"
  mount -t devpts -o newinstance,ptmxmode=666,gid=5,mode=620 devpts "$dev/pts"
  mount -t tmpfs tmpfs "$dev/shm"
  ln -s pts/ptmx "$dev/ptmx"
  ln -s /proc/self/fd "$dev/fd"
  ln -s fd/0 "$dev/stdin"
  ln -s fd/1 "$dev/stdout"
  ln -s fd/2 "$dev/stderr"
}

# The root reaches the network as this computer does, through the same resolver and the same proxies' certificates.
share_network_settings() {
  local root=$1
  cp /etc/resolv.conf "$root/etc/"
  printf '127.0.0.1 localhost\n127.0.1.1 %s\n' "$(hostname)" >"$root/etc/hosts"
  if [[ -d /usr/local/share/ca-certificates ]]; then cp -r /usr/local/share/ca-certificates "$root/usr/local/share/"; fi
}

enter() {
  local layer=$1 root=$1/root
  shift
  mount -t overlay -o "lowerdir=$bare,upperdir=$layer/changes,workdir=$layer/work" overlay "$root"
  mount -t proc proc "$root/proc"
  mount -t sysfs -o ro sysfs "$root/sys"
  mount_devices "$root/dev"
  share_network_settings "$root"
  if [[ -n ${LOCKSTEP_ROOT_HOOK:-} ]]; then "$LOCKSTEP_ROOT_HOOK" "$root" </dev/null; fi
  # Unlike chroot, this still lets the tests make user namespaces.
  cd "$root"
  pivot_root . mnt
  hash -r
  umount --lazy /mnt
  # This shell stays, as the first process, to collect orphans.
  env -i HOME=/root USER=root PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

if (($$ == 1)); then
  if [[ $1 == offline ]]; then ip link set lo up; fi
  enter "${@:2}"
  exit
fi

network=online
namespaces=(--mount --pid)
if [[ ${1:-} == --offline ]]; then
  network=offline
  namespaces+=(--net)
  shift
fi
if ((EUID != 0 || $# < 2)); then
  echo "Usage, as root: $0 [--offline] LAYER COMMAND..." >&2
  exit 2
fi
# debootstrap removes its own folder last.
[[ -x $bare/usr/bin/apt-get && ! -d $bare/debootstrap ]] || make_bare_root
mkdir -p "$1"/{changes,work,root}
exec unshare "${namespaces[@]}" --fork --kill-child "$0" "$network" "$(realpath "$1")" "${@:2}"
