# shellcheck shell=bash
# phase NAME COMMAND...     Runs the command, and says how long it took.
phase() {
  local TIMEFORMAT="== $1: %0R s, with %0U + %0S s of processor time" status=0
  time { "${@:2}" || status=$?; }
  return "$status"
}
