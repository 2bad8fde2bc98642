add_executable(with_example_cluster with_example_cluster.cpp)
target_link_libraries(with_example_cluster PRIVATE lockstep::test_sshd lockstep::cluster)
target_compile_options(with_example_cluster PRIVATE -O0)
set_target_properties(with_example_cluster PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_dependencies(with_example_cluster lockstep lockstep-node)

# The API's example needs the Python that has the OpenAI client.
add_test(NAME manual
  COMMAND with_example_cluster "${PROJECT_SOURCE_DIR}/tests/serving/run.sh" $<TARGET_FILE:lockstep> test_manual)
set_tests_properties(manual PROPERTIES TIMEOUT 1200 ENVIRONMENT "PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}")
