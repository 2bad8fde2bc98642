#!/usr/bin/env bash
# Installs what is missing of the packages that Lockstep needs, on Debian or Ubuntu.
# Usage: packaging/setup.sh [GROUP...]     (build, if none is named)
#   build     the programs            test      the tests      sanitize  sanitizers and fuzzers
#   cuda      fetching a toolkit      lint      the linters    roots     the trials in tests/package
#   package   the .deb and the archive
set -euo pipefail

build_packages=(
  build-essential ca-certificates cmake ninja-build openssh-client pkgconf python3-venv libcsv-dev
  libboost-dev libcli11-dev libcurl4-openssl-dev libdw-dev libedit-dev libfmt-dev libhwy-dev libmd4c-dev
  libonig-dev libpcre2-dev libspdlog-dev libssh-dev libssl-dev libutf8proc-dev libxxhash-dev nlohmann-json3-dev
  zlib1g-dev qt6-base-dev qt6-charts-dev qt6-qpa-plugins libgl-dev fontconfig fonts-dejavu-core fonts-inter
)
test_packages=(
  ccache curl groff-base libgmock-dev libgtest-dev openssh-server iproute2 nftables openssl procps python3
  python3-venv
)
lint_packages=(clang-format-19 clang-tidy-22 git python3 python3-venv shellcheck)
package_packages=(file qt6-wayland)
sanitize_packages=(clang-19 libclang-rt-19-dev llvm-19)
roots_packages=(appstream debootstrap desktop-file-utils git iproute2 lintian openssh-client python3 x11-utils xvfb)
python_conda=(py-rattler==0.28.0)
python_clients=(anthropic==2.25.0 jsonschema==4.26.0 openai==3.76.1 prometheus_client==0.27.0)
python_tools=(mypy==2.5.0 ruff==0.17.8)

fail() {
  echo "setup: $*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status} ' "$1" 2>/dev/null) =~ (^| )installed ]]
}

# The version that is installed or, failing that, the one that apt would install.
version_of() {
  if is_installed "$1"; then
    dpkg-query --show --showformat='${Version}\n' "$1" | sed -n 1p
  else
    LC_ALL=C apt-cache policy "$1" | sed -n 's/^ *Candidate: \([0-9].*\)/\1/p'
  fi
}

require_version() {
  local name=$1 floor=$2 version=$3
  if [[ -z $version ]] || dpkg --compare-versions "$version" lt "$floor"; then
    fail "Lockstep needs $name $floor or later, and this distribution has ${version:-none}." \
      "Build on Debian 12, Ubuntu 24.04 or later. Hosts that only run ranks may be older."
  fi
}

require_versions() {
  require_version CMake 3.25 "$(version_of cmake)"
  require_version Qt 6.4 "$(version_of qt6-base-dev)"
}

install_packages() {
  local package missing=()
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  if ((${#missing[@]} == 0)); then
    require_versions
    return
  fi
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    fail "Packages are missing, and there is no sudo. As root, run: apt-get install ${missing[*]}"
  fi
  echo "Installing ${missing[*]}" >&2
  # One broken repository fails the update, and rarely holds what is needed here.
  as_root apt-get -qq update >&2 || echo "setup: apt-get update failed; trying the package lists as they are." >&2
  require_versions
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends \
    "${missing[@]}" >&2 || fail "apt-get could not install: ${missing[*]}"
}

# install_venv NAME PACKAGE...     .ci/lint.py, packaging/add-cuda.sh and tests/serving/run.sh look for theirs here.
install_venv() {
  local venv=${XDG_CACHE_HOME:-$HOME/.cache}/lockstep-dev/$1
  shift
  [[ $(cat "$venv/installed" 2>/dev/null) == "$*" ]] && "$venv/bin/python" -c "import pip" &>/dev/null && return
  echo "Installing $* in $venv" >&2
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check "$@" >&2
  echo "$*" >"$venv/installed"
}

packages=()
for group in "${@:-build}"; do
  case $group in
    build) packages+=("${build_packages[@]}") ;;
    cuda) packages+=(python3-venv) ;;
    package) packages+=("${package_packages[@]}") ;;
    sanitize) packages+=("${sanitize_packages[@]}") ;;
    roots) packages+=("${roots_packages[@]}") ;;
    test) packages+=("${test_packages[@]}") ;;
    lint) packages+=("${lint_packages[@]}") ;;
    *) fail "There is no group '$group'. The groups are build, cuda, package, test, lint, sanitize and roots." ;;
  esac
done

if command -v apt-get >/dev/null; then
  install_packages "${packages[@]}"
  # Qt Charts needs Qt OpenGL, which Debian 12 keeps apart and later releases have in qt6-base-dev.
  if is_installed qt6-charts-dev && ! compgen -G '/usr/lib/*/libQt6OpenGL.so' >/dev/null; then
    install_packages libqt6opengl6-dev
  fi
else
  echo "setup: This is not Debian or Ubuntu, so no package is installed. Lockstep needs the likes of: ${packages[*]}" >&2
fi
if [[ " $* " == *" cuda "* ]]; then install_venv conda "${python_conda[@]}"; fi
if [[ " $* " == *" test "* ]]; then install_venv clients "${python_clients[@]}"; fi
if [[ " $* " == *" lint "* ]]; then install_venv venv "${python_tools[@]}"; fi
