#!/usr/bin/env bash
# Installs what is missing, builds Lockstep, and starts a small chat model on this computer: in the console or, with no
# display, for one answer in the terminal. Arguments go to that program, and replace the defaults here.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
arguments=("$@")

# Whether the arguments hold one of these options. Like the programs, it takes underscores for hyphens.
given() {
  local argument option
  for argument in "${arguments[@]}"; do
    argument=${argument%%=*}
    for option in "$@"; do
      [[ ${argument//_/-} == "$option" ]] && return 0
    done
  done
  return 1
}

has_gpu() {
  [[ ${CUDA_VISIBLE_DEVICES-0} != "" && $(nvidia-smi --list-gpus 2>/dev/null) == GPU* ]]
}

has_display() {
  [[ -n ${DISPLAY:-}${WAYLAND_DISPLAY:-}${QT_QPA_PLATFORM:-} ]]
}

# Builds what is about to run. What was built earlier is kept up to date too, since the programs must match.
build() {
  local targets=(lockstep)
  if has_display || [[ -e $programs/lockstep-console ]]; then
    targets+=(lockstep-console)
  fi
  # The console can launch on hosts with GPUs.
  if has_display || has_gpu || given --hostfile || compgen -G "$programs/../lib/liblockstep-cuda*" >/dev/null; then
    targets+=(cuda_backends)
  fi
  cmake --preset release
  cmake --build --preset release --parallel "$(packaging/jobs.sh)" --target "${targets[@]}"
}

programs=$root/build/release/bin
"$root/packaging/setup.sh" build
(cd "$root" && build >&2)

defaults=()
given --model || defaults+=(--model HuggingFaceTB/SmolLM2-135M-Instruct)

if has_display; then
  given --launch || defaults+=(--launch)
  exec "$programs/lockstep-console" "${defaults[@]}" "$@"
fi

echo "There is no display, so the answer comes here." >&2
given --chat --prompt-ids --model || defaults+=(--chat)
given --prompt --prompt-ids || defaults+=(--prompt "Explain in two sentences why the sky is blue.")
given --ranks --hostfile || has_gpu || defaults+=(--ranks 2)
exec "$programs/lockstep" generate "${defaults[@]}" "$@"
