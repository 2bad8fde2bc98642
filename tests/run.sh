#!/usr/bin/env bash
# Installs what is missing, builds Lockstep with warnings as errors, and runs the tests. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

packaging/setup.sh build test
jobs=$(packaging/jobs.sh)
cmake --preset test
cmake --build --preset test --parallel "$jobs"
# Many tests start several ranks of their own.
ctest --preset test --parallel $(((jobs + 1) / 2)) "$@"
