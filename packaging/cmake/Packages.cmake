# The .deb and the archive. Both start from what Install.cmake lists, and packaging/stage.sh adds what each needs.

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_NAME lockstep)
set(CPACK_PACKAGE_CONTACT "The Lockstep developers <developers@lockstep.invalid>" CACHE STRING "The packages' maintainer")
set(CPACK_PACKAGE_FILE_NAME "lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "run a language model across the GPUs of several machines")
set(CPACK_PACKAGE_DESCRIPTION [[
Lockstep starts a model's ranks over SSH, from a desktop console or a terminal,
and needs no installation on the hosts. An answer has the same bits on any
split, a hang is reported with the rank that caused it, and memory is planned
before the launch. It serves OpenAI's HTTP API, and answers folders of prompts.

Only the hosts that have GPUs need NVIDIA's driver.]])
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS "${CMAKE_CURRENT_LIST_DIR}/Stage.cmake")
set(CPACK_LOCKSTEP_QT_PLUGINS "${QT6_INSTALL_PREFIX}/${QT6_INSTALL_PLUGINS}")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, openssh-client, qt6-qpa-plugins")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "fonts-inter, qt6-wayland")

include(CPack)
