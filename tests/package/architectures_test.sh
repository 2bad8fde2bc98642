#!/usr/bin/env bash
# Checks that the release preset, of which the packages are made, asks for machine code from Ampere to Blackwell.
# Usage: tests/package/architectures_test.sh NVCC NCCL_INCLUDE_DIR XGRAMMAR_SOURCE
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --preset release -B "$scratch" -DLOCKSTEP_CONSOLE=OFF "-DCUDAToolkit_ROOT=${1%/bin/nvcc}" \
  "-DNCCL_INCLUDE_DIR=$2" "-DFETCHCONTENT_SOURCE_DIR_XGRAMMAR=$3" >/dev/null
diff <(grep '"command".*/rows\.cu' "$scratch/compile_commands.json" | grep -o 'code=\[[a-z0-9_,]*\]') - <<END
code=[sm_80]
code=[compute_90,sm_90]
code=[sm_100]
code=[sm_120]
END
