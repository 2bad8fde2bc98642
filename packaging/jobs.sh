#!/usr/bin/env bash
# Prints how many compilers to run at once: one a core, and no more than one for each 2 GiB of available memory.
set -euo pipefail

if [[ -n ${CMAKE_BUILD_PARALLEL_LEVEL:-} ]]; then
  echo "$CMAKE_BUILD_PARALLEL_LEVEL"
  exit
fi

bytes=$(($(awk '/^MemAvailable:/ { print $2 }' /proc/meminfo) * 1024))
# A container's limit does not show in /proc/meminfo.
limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null || true)
if [[ $limit =~ ^[0-9]+$ ]] && ((limit < bytes)); then bytes=$limit; fi

by_memory=$((bytes >> 31))
cores=$(nproc)
echo $((by_memory < 1 ? 1 : by_memory < cores ? by_memory : cores))
