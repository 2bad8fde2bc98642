#!/usr/bin/env bash
# Adds to an installed prefix what the .deb or the archive needs beyond it. CPack runs it, on Debian or Ubuntu.
# Usage: MAINTAINER=… VERSION=… QT_PLUGINS=FOLDER packaging/stage.sh DEB|TGZ PREFIX
set -euo pipefail
shopt -s inherit_errexit nullglob
umask 022

: "${MAINTAINER:?}" "${VERSION:?}" "${QT_PLUGINS:?}"
kind=$1
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
cd "$2"
home=lib/lockstep
doc=share/doc/lockstep

qt_plugins=(
  platforms/libq{xcb,wayland-generic,offscreen}.so
  platforminputcontexts/lib{compose,ibus}platforminputcontextplugin.so
  wayland-shell-integration/libxdg-shell.so wayland-decoration-client/libbradient.so
)
# Their code is compiled into the programs, so their notices go wherever those do.
header_packages=(libcli11-dev libfmt-dev libhwy-dev libspdlog-dev nlohmann-json3-dev)
# A desktop's own are used. They are no older than these, and its drivers may need newer ones.
system_libraries='^(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|anl|gcc_s|stdc\+\+))\.so'

add_notices() {
  local package
  for package in "$@"; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$doc/notices/$package"
  done
}

add_debian_files() {
  install -D -m 644 "$here/debian/lintian-overrides" share/lintian/overrides/lockstep
  printf 'lockstep (%s) stable; urgency=medium\n\n  * Release %s.\n\n -- %s  %s\n' "$VERSION" "$VERSION" "$MAINTAINER" \
    "$(date --utc --rfc-email --date "@${SOURCE_DATE_EPOCH:-$EPOCHSECONDS}")" >"$doc/changelog"
  gzip -9n "$doc/changelog" share/man/man1/*
}

add_qt_plugins() {
  local plugin
  for plugin in "${qt_plugins[@]}"; do
    install -D -m 644 "$QT_PLUGINS/$plugin" "$home/plugins/$plugin"
  done
  printf '[Paths]\nPrefix = ..\nPlugins = plugins\n' >"$home/bin/qt.conf"
}

# Prints the paths of the libraries that the archive must bring.
needed_libraries() {
  local listing
  listing=$(ldd "$home"/bin/lockstep* "$home"/lib/*.so "$home"/plugins/*/*.so)
  if grep 'not found' <<<"$listing" >&2; then return 1; fi
  SYSTEM=$system_libraries awk '$2 == "=>" && $1 !~ ENVIRON["SYSTEM"] { print $3 }' <<<"$listing" | sort -u
}

add_libraries() {
  local listing libraries packages
  listing=$(needed_libraries)
  mapfile -t libraries <<<"$listing"
  install -D -m 644 -t "$home/lib" "${libraries[@]}"
  # dpkg knows some of them under /lib and some under /usr/lib.
  listing=$(dpkg-query --search "${libraries[@]/#*\/lib\//*/lib/}" "${qt_plugins[@]/#/$QT_PLUGINS/}" | cut -d: -f1 | sort -u)
  mapfile -t packages <<<"$listing"
  add_notices "${packages[@]}"
  cp -rL /usr/share/common-licenses "$doc/notices/"
  # shellcheck disable=SC2016 # The fields are dpkg's.
  dpkg-query --show --showformat='${Package} ${source:Package} ${source:Version}\n' "${packages[@]}" >"$doc/notices/sources"
}

add_notices "${header_packages[@]}"
install -m 644 "$here/debian/copyright" "$doc/"
for module in "$home"/lib/liblockstep-cuda*.so; do strip --strip-unneeded "$module"; done
if [[ $kind == DEB ]]; then
  add_debian_files
else
  add_qt_plugins
  add_libraries
fi
