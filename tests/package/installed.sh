#!/usr/bin/env bash
# Checks the packages that packaging/package.sh made. Each is installed in a minimal Debian 12 of its own, which has no
# build folder, compiler or driver. There an ordinary user runs a job on a bare host over SSH, opens the console, and
# replays the field failures.
# Usage, as root: tests/package/installed.sh [FOLDER_OF_PACKAGES]
set -euo pipefail
packages=$(realpath -m "${1:-$(dirname "${BASH_SOURCE[0]}")/../../build/packages}")
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

deb=$(compgen -G "$packages/lockstep_*.deb") || fail "$packages has no .deb. Run packaging/package.sh."
archive=$(compgen -G "$packages/lockstep-*.tar.gz") || fail "$packages has no archive. Run packaging/package.sh."

packaging/setup.sh roots
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/lockstep-installed.XXXXXX")
clean_up() {
  # A root's first process heeds no other signal, and takes all the others with it.
  if [[ -v host_process ]]; then kill -KILL "$host_process" || true; fi
  if [[ -v display_process ]]; then kill "$display_process" || true; fi
  wait 2>/dev/null
  rm -rf --one-file-system "$scratch"
}
trap clean_up EXIT

in_root() {
  tests/package/in_root.sh "$scratch/$1" "${@:2}"
}

as_user() {
  in_root "$1" su --login user --command "$(printf '%q ' "${@:2}")"
}

install_in() {
  in_root "$1" sh -ec 'apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >/dev/null' sh "${@:2}"
}

await() {
  local deadline=$((SECONDS + 300))
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || fail "This never held: $*"
    sleep 0.5
  done
}

check_metadata() {
  dpkg-deb --extract "$deb" "$scratch/unpacked"
  desktop-file-validate "$scratch"/unpacked/usr/share/applications/*.desktop
  appstreamcli validate-tree --no-net "$scratch/unpacked"
  lintian --allow-root --fail-on error,warning "$deb"
  if dpkg-deb --field "$deb" Depends Recommends | grep -i 'nvidia\|cuda'; then fail "The .deb asks for a driver."; fi
}

start_host() {
  ssh-keygen -q -t ed25519 -N '' -f "$scratch/key"
  port=$(python3 -B -c 'from tests.package.ssh_hosts import free_port; print(free_port())')
  install_in host openssh-server
  in_root host sh -ec 'useradd --create-home --password "*" user; mkdir /home/user/.ssh
    cat >/home/user/.ssh/authorized_keys' <"$scratch/key.pub"
  host_key=$(in_root host cat /etc/ssh/ssh_host_ed25519_key.pub)
  tests/package/in_root.sh "$scratch/host" sh -ec "mkdir -p /run/sshd
    /usr/sbin/sshd -De -o ListenAddress=127.0.0.1:$port" 2>"$scratch/sshd.log" &
  host_process=$!
  await grep 'Server listening' "$scratch/sshd.log"
}

# The roots reach it through its abstract socket, and so need no X server and none of its libraries.
start_display() {
  Xvfb -displayfd 3 -nolisten tcp 3>"$scratch/display" 2>"$scratch/xvfb.log" &
  display_process=$!
  await test -s "$scratch/display"
  display=$(<"$scratch/display")
}

add_user() {
  in_root "$1" useradd --create-home --shell /bin/bash user
  as_user "$1" sh -ec "mkdir -m 700 .ssh; umask 77; cat >.ssh/id_ed25519
    echo '[127.0.0.1]:$port $host_key' >.ssh/known_hosts
    echo '127.0.0.1 port=$port slots=2' >hosts" <"$scratch/key"
  tar --create tests/fixtures tests/package | as_user "$1" tar --extract
}

# try_out LAYER FOLDER_OF_PROGRAMS
try_out() {
  local layer=$1 bin=$2 job=(--model tests/fixtures/llama) request=(--prompt "The ferry" --max-new-tokens 16 --json)
  local alone major bundles=$scratch/host/changes/home/user/.cache/lockstep
  if in_root "$layer" dpkg-query --show | grep -e '-dev\b' -e nvidia; then fail "The root is not bare."; fi

  alone=$(as_user "$layer" "$bin/lockstep" generate "${job[@]}" "${request[@]}" --seed 1)
  touch "$scratch/before"
  [[ $(as_user "$layer" "$bin/lockstep" generate "${job[@]}" "${request[@]}" --seed 1 --hostfile hosts) == "$alone" ]] ||
    fail "Two ranks on the bare host do not give the answer of one."
  for major in 12 13; do
    [[ $(find "$bundles" -cnewer "$scratch/before" -name "liblockstep-cuda$major.so") ]] ||
      fail "The host did not receive the back end for CUDA $major."
  done
  echo "ok: the bundle reaches a bare host with both back ends, and its two ranks give the answer of one"

  # shellcheck disable=SC2016 # The shell in the root expands them.
  as_user "$layer" env "DISPLAY=:$display" "BIN=$bin" bash -ec '
    "$BIN/lockstep-console" --model tests/fixtures/llama --ranks 2 --launch >&2 &
    until "$BIN/lockstep" jobs --json | grep -q "\"state\": *\"ready\""; do kill -0 $!; ((SECONDS < 300)); sleep 1; done
    "$BIN/lockstep" attach "$@"
    read -r
    kill $!
    wait' bash "${request[@]}" --seed 1 >"$scratch/answer" < <(await xwininfo -display ":$display" -name Lockstep && echo)
  [[ $(<"$scratch/answer") == "$alone" ]] || fail "The console's two ranks do not give the answer of one."
  echo "ok: the console opens its window with no driver, and its two ranks give the answer of one"

  install_in "$layer" openssh-server python3
  as_user "$layer" tests/package/field_failures.py "$bin/lockstep"
}

check_metadata
start_host
start_display

echo "=== $deb"
in_root deb sh -c 'cat >/tmp/lockstep.deb' <"$deb"
install_in deb /tmp/lockstep.deb
add_user deb
try_out deb /usr/bin
in_root deb sh -ec 'dpkg --purge lockstep; test ! -e /usr/lib/lockstep'

echo "=== $archive"
install_in archive openssh-client fonts-dejavu-core fontconfig-config
add_user archive
as_user archive sh -ec 'mkdir "my programs"; tar -xz -C "my programs" --strip-components 1' <"$archive"
try_out archive "/home/user/my programs/bin"
echo "Both packages pass."
