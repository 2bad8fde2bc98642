#!/usr/bin/env bash
# Runs a command of a sanitized build, and fails if it or any process below it makes a report. Agents, ranks and
# controllers are often meant to die, so their exit codes would not show one.
# Usage: tests/sanitizers/watch.sh COMMAND [ARGUMENTS...]
set -euo pipefail

# Some tests run programs as another user, or where the checkout is hidden.
folder=$(mktemp -d -t lockstep-sanitizers-XXXXXX)
trap 'rm -rf "$folder"' EXIT
mkdir -m 1777 "$folder/reports"
cp "$(dirname "${BASH_SOURCE[0]}")"/*.supp "$folder"
chmod a+rX "$folder" "$folder"/*.supp

common="log_path=$folder/reports/report:log_exe_name=1:allocator_may_return_null=1"
export ASAN_OPTIONS="$common:${ASAN_OPTIONS:-}"
export UBSAN_OPTIONS="$common:print_stacktrace=1:${UBSAN_OPTIONS:-}"
export LSAN_OPTIONS="suppressions=$folder/leaks.supp:print_suppressions=0:${LSAN_OPTIONS:-}"
export TSAN_OPTIONS="$common:suppressions=$folder/threads.supp:second_deadlock_stack=1:atexit_sleep_ms=0:${TSAN_OPTIONS:-}"
# Without it, glibc copies the zone's name again at every use, under a lock that ThreadSanitizer cannot see.
export TZ=${TZ:-:/etc/localtime}

status=0
"$@" || status=$?

shopt -s nullglob
reports=("$folder"/reports/*)
if ((${#reports[@]} > 0)); then
  tail --verbose --lines +1 "${reports[@]}" >&2
  echo "Processes with a sanitizer's report: ${#reports[@]}." >&2
  status=1
fi
exit "$status"
