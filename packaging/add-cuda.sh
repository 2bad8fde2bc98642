#!/usr/bin/env bash
# Gives the release build a CUDA back end for each major version that is named, and builds it. Where this computer has
# no such toolkit, one is fetched from conda-forge into the user's cache. Later builds keep these back ends current.
# Usage: packaging/add-cuda.sh [12] [13]     (12, which the most drivers run, if none is named)
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# 12.8 is the first toolkit that makes machine code for Blackwell.
declare -A versions=([12]=12.8 [13]=13.0)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep-dev
majors=("${@:-12}")

for major in "${majors[@]}"; do
  if [[ $major != 1[23] ]]; then
    echo "Usage: packaging/add-cuda.sh [12] [13]" >&2
    exit 2
  fi
done

packaging/setup.sh build
cmake --preset release >&2
for major in "${majors[@]}"; do
  grep -q "/liblockstep-cuda$major.so$" build/release/cuda-modules.txt && continue
  toolkit=$cache/cuda-${versions[$major]}
  if [[ ! -e $toolkit/installed ]]; then
    packaging/setup.sh cuda
    rm -rf "$toolkit"
    "$cache/conda/bin/python" packaging/fetch_toolkit.py "${versions[$major]}" "$toolkit"
    touch "$toolkit/installed"
  fi
  cmake --preset release -DLOCKSTEP_CUDA=ON "-DLOCKSTEP_CUDA${major}_ROOT=$toolkit" >&2
done
jobs=$(packaging/jobs.sh)
CMAKE_BUILD_PARALLEL_LEVEL=$jobs cmake --build --preset release >&2

echo "The programs in build/release/bin now have these back ends:"
cat build/release/cuda-modules.txt
