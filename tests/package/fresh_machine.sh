#!/usr/bin/env bash
# Tries the README's two commands on a minimal Debian 12 with no CUDA toolkit. Each trial starts from the bare root with
# a copy of this working tree, and builds everything. The tests run with no network, and so without the hub.
# Usage, as root: tests/package/fresh_machine.sh [TRIAL...] [-- CTEST_ARGUMENTS...]
# The trials are run-as-root, run-with-sudo, test-as-root and test-with-sudo (all, if none is named).
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

trials=()
while (($# > 0)) && [[ $1 != -- ]]; do
  if [[ ! $1 =~ ^(run|test)-(as-root|with-sudo)$ ]]; then
    echo "There is no trial '$1'. The trials are {run,test}-{as-root,with-sudo}." >&2
    exit 2
  fi
  trials+=("$1")
  shift
done
((${#trials[@]} > 0)) || trials=({run,test}-{as-root,with-sudo})
ctest_arguments=("${@:2}")

packaging/setup.sh roots
scratch=$(mktemp -d "${TMPDIR:-/var/tmp}/lockstep-fresh.XXXXXX")
trap 'rm -rf --one-file-system "$scratch"' EXIT
layer=$scratch/layer

add_user_with_sudo() {
  tests/package/in_root.sh "$layer" sh -ec '
    apt-get -qq update
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends sudo >/dev/null
    rm -rf /var/lib/apt/lists/*
    useradd --create-home --shell /bin/bash user
    echo "user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/user'
}

# in_clone [--offline] COMMAND...     Runs it from the login shell of $user.
in_clone() {
  local options=()
  [[ $1 != --offline ]] || { options=("$1") && shift; }
  tests/package/in_root.sh "${options[@]}" "$layer" su --login "$user" --command "mkdir -p lockstep && cd lockstep && ${*@Q}"
}

for trial in "${trials[@]}"; do
  echo "=== $trial"
  user=root
  if [[ $trial == *-with-sudo ]]; then
    user=user
    add_user_with_sudo
  fi
  git ls-files -z --cached --others --exclude-standard | tar --create --null --ignore-failed-read --files-from - |
    in_clone tar --extract --no-same-owner
  if [[ $trial == run-* ]]; then
    in_clone packaging/run.sh </dev/null | tee "$scratch/answer"
    grep -qi 'sky\|light' "$scratch/answer" || { echo "The answer is not about the sky." >&2 && exit 1; }
  else
    # Listing the tests installs and builds all that they need.
    in_clone tests/run.sh --show-only </dev/null
    in_clone --offline tests/run.sh "${ctest_arguments[@]}" </dev/null
  fi
  echo "=== $trial passed"
  rm -rf --one-file-system "$layer"
done
