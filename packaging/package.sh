#!/usr/bin/env bash
# Builds Lockstep with both CUDA back ends, and leaves a .deb and a relocatable archive in build/packages.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

if (($# > 0)); then
  echo "Usage: packaging/package.sh" >&2
  exit 2
fi

packaging/setup.sh build package
packaging/add-cuda.sh 12 13 >&2
rm -rf build/packages
cpack --config build/release/CPackConfig.cmake -B build/packages >&2
rm -rf build/packages/_CPack_Packages
printf '%s\n' "$PWD"/build/packages/*
