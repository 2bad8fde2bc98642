# Linked as lockstep-node is, so that it takes its libraries from the bundle.
add_executable(stand_in_node stand_in_node.cpp)
target_link_libraries(stand_in_node PRIVATE lockstep::os ${CMAKE_DL_LIBS})
target_link_options(stand_in_node PRIVATE LINKER:--disable-new-dtags)
set_target_properties(stand_in_node PROPERTIES
  BUILD_RPATH "$ORIGIN/../lib" RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-in/bin")

lockstep_test(cluster
  SOURCES channel_test.cpp hostfile_test.cpp login_test.cpp
  LIBRARIES lockstep::cluster lockstep::test_processes lockstep::test_sshd PkgConfig::LibSsh
  PROGRAMS stand_in_node)
target_compile_definitions(test_cluster PRIVATE STAND_IN_NODE="$<TARGET_FILE:stand_in_node>")
