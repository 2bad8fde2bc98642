#!/usr/bin/env bash
# Fuzzes the named targets, or all, one after the other. It stops at the first finding.
#   tests/fuzz/run.sh [TARGET...]
# LOCKSTEP_FUZZ_SECONDS is the processor time for each (600). What a run learns stays in build/fuzz/runs/TARGET, where
# the next one goes on, beside its log and the input of any finding.
set -euo pipefail
cd "$(dirname "$0")/../.."

targets=("$@")
if ((${#targets[@]} == 0)); then
  for corpus in tests/fuzz/corpus/*/; do targets+=("$(basename "$corpus")"); done
fi
for target in "${targets[@]}"; do
  [[ -d tests/fuzz/corpus/$target ]] || { echo "There is no target $target: see tests/fuzz/corpus." >&2; exit 2; }
done
cmake --preset fuzz >/dev/null
cmake --build --preset fuzz --target "${targets[@]/#/fuzz_}"

# Most parsers read files, which are quickest to write in memory.
TMPDIR=$(mktemp -d -p /dev/shm)
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT

for target in "${targets[@]}"; do
  run=build/fuzz/runs/$target
  mkdir -p "$run/corpus"
  options=(-max_len=16384 -timeout=60 -rss_limit_mb=2048 -print_final_stats=1 "-artifact_prefix=$run/")
  [[ ! -f tests/fuzz/$target.dict ]] || options+=("-dict=tests/fuzz/$target.dict")
  if ! (ulimit -S -t "${LOCKSTEP_FUZZ_SECONDS:-600}" &&
    exec "build/fuzz/bin/fuzz_$target" "${options[@]}" "$run/corpus" "tests/fuzz/corpus/$target") 2>"$run/log"; then
    tail -n 60 "$run/log" >&2
    exit 1
  fi
  echo "$target: $(sed -n 's/^stat::number_of_executed_units: *//p' "$run/log") runs," \
    "$(grep -o 'cov: [0-9]*' "$run/log" | tail -n 1 | cut -d ' ' -f 2) edges, no finding"
done
