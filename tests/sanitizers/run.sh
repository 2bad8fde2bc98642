#!/usr/bin/env bash
# Installs what is missing, builds Lockstep with sanitizers, and runs the tests.
# Usage: tests/sanitizers/run.sh asan|tsan [CTEST OPTIONS]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

preset=${1:-}
if [[ $preset != asan && $preset != tsan ]]; then
  echo "Usage: $0 asan|tsan [CTEST OPTIONS]" >&2
  exit 2
fi
shift

packaging/setup.sh build test sanitize
jobs=$(packaging/jobs.sh)
cmake --preset "$preset"
cmake --build --preset "$preset" --parallel "$jobs"
# Many tests start several ranks of their own.
tests/sanitizers/watch.sh ctest --test-dir "build/$preset" --output-on-failure --no-tests=error \
  --parallel $(((jobs + 1) / 2)) "$@"
