# What `cmake --install` and both packages hold. lib/lockstep has the `bin` and `lib` of a build folder, since the
# programs find each other and the back ends from their own real path. The prefix's `bin` has links to them.

set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

block()
  set(home lib/lockstep)
  set(id org.lockstep.Console)
  set(commands lockstep)

  if(LOCKSTEP_CONSOLE)
    list(APPEND commands lockstep-console)
    # The archive keeps Qt in ../lib. Only the old RPATH also finds what Qt and its plugins need.
    target_link_options(lockstep-console PRIVATE LINKER:--disable-new-dtags)
    set_target_properties(lockstep-console PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
    install(FILES packaging/desktop/${id}.desktop DESTINATION share/applications)
    install(FILES packaging/desktop/${id}.metainfo.xml DESTINATION share/metainfo)
    install(FILES resources/lockstep.svg DESTINATION share/icons/hicolor/scalable/apps RENAME ${id}.svg)
    install(FILES resources/lockstep.png DESTINATION share/icons/hicolor/256x256/apps RENAME ${id}.png)
  endif()

  install(TARGETS ${commands} lockstep-node DESTINATION ${home}/bin)
  # A back end of an earlier installation would be loaded, and would not match the programs.
  install(CODE "
    file(GLOB earlier \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${home}/lib/liblockstep-cuda*.so\")
    foreach(module IN LISTS earlier)
      file(REMOVE \"\${module}\")
    endforeach()")
  install(FILES ${LOCKSTEP_CUDA_MODULES} DESTINATION ${home}/lib)

  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/links")
  foreach(command IN LISTS commands)
    file(CREATE_LINK ../${home}/bin/${command} "${PROJECT_BINARY_DIR}/links/${command}" SYMBOLIC)
    install(FILES "${PROJECT_BINARY_DIR}/links/${command}" DESTINATION bin)
  endforeach()

  foreach(folder man bash-completion fish zsh)
    install(DIRECTORY "${PROJECT_BINARY_DIR}/share/${folder}" DESTINATION share)
  endforeach()
  install(FILES README.md DESTINATION share/doc/lockstep)
  install(DIRECTORY docs DESTINATION share/doc/lockstep)

  set(notices share/doc/lockstep/notices/xgrammar)
  install(FILES "${xgrammar_SOURCE_DIR}/LICENSE" "${xgrammar_SOURCE_DIR}/NOTICE" DESTINATION ${notices})
  install(FILES "${xgrammar_SOURCE_DIR}/3rdparty/dlpack/LICENSE" DESTINATION ${notices} RENAME dlpack)
  install(FILES "${xgrammar_SOURCE_DIR}/3rdparty/picojson/picojson.h" DESTINATION ${notices})  # It starts with its notice.
endblock()
