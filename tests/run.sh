#!/usr/bin/env bash
# Installs what is missing, builds Lockstep with warnings as errors, and runs the tests. Arguments go to ctest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

source packaging/phase.sh
packaging/setup.sh build test
jobs=$(packaging/jobs.sh)
phase Configuration cmake --preset test
phase Build cmake --build --preset test --parallel "$jobs"
log=build/test/Testing/Temporary/LastTest.log
rm -f "$log"
status=0
# Most suites spend their time waiting for graces and time-outs.
phase Tests ctest --preset test --parallel $((jobs + 1)) "$@" || status=$?

# ctest shows nothing of a suite that passed, not even the cases that it skipped.
if [[ -f $log ]]; then
  awk '/: Skipped$/ { getline reason; count[reason]++ }
       END { for (reason in count) print "Skipped " count[reason] ": " reason }' "$log" | sort -k3
fi
exit "$status"
