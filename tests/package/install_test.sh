#!/usr/bin/env bash
# Installs a build into a temporary prefix, moves that, and replays the field failures with the programs there.
# Usage: tests/package/install_test.sh BUILD_FOLDER
set -euo pipefail

build=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
prefix="$scratch/moved, with spaces"

mkdir -p "$scratch/first/lib/lockstep/lib"
touch "$scratch/first/lib/lockstep/lib/liblockstep-cuda11.so" # As from an earlier installation.
cmake --install "$build" --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$prefix"

set -x
diff <(grep -o 'liblockstep-cuda[0-9]*\.so$' "$build/cuda-modules.txt" | sort) <(ls "$prefix/lib/lockstep/lib")
test -s "$prefix/share/man/man1/lockstep.1"
test -s "$prefix/share/bash-completion/completions/lockstep"
if [[ -e $build/bin/lockstep-console ]]; then
  "$prefix/bin/lockstep-console" --version
  entry=$prefix/share/applications/org.lockstep.Console.desktop
  test -s "$prefix/share/icons/hicolor/scalable/apps/$(sed -n 's/^Icon=//p' "$entry").svg"
fi
# As in the archive, every program and back end must take the libraries that were brought along.
home=$prefix/lib/lockstep
cp "$(ldd "$home/bin/lockstep" | awk '/libfmt/ { print $3 }')" "$home/lib/"
shopt -s nullglob
for file in "$home"/bin/* "$home"/lib/liblockstep-*; do
  [[ $(ldd "$file" | grep libfmt) == *"=> $home/"* ]]
done
"$(dirname "${BASH_SOURCE[0]}")/field_failures.py" "$prefix/bin/lockstep"
