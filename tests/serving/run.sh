#!/usr/bin/env bash
# Runs tests of this folder with the Python that has the official OpenAI and Anthropic clients.
# Usage: tests/serving/run.sh PATH_OF_LOCKSTEP [ARGUMENTS OF unittest...]
set -euo pipefail

python=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep-dev/clients/bin/python
if [[ ! -x $python ]]; then
  echo "The clients are not installed. Run packaging/setup.sh test." >&2
  exit 1
fi
LOCKSTEP_PROGRAM=$(realpath "$1")
export LOCKSTEP_PROGRAM
shift
cd "$(dirname "${BASH_SOURCE[0]}")"
# The client warns at every call of /v1/completions, which OpenAI has deprecated.
exec "$python" -B -W ignore::DeprecationWarning -m unittest --verbose "$@"
