lockstep_program(with_example_cluster
  SOURCES with_example_cluster.cpp
  LIBRARIES lockstep::test_sshd lockstep::cluster
  PROGRAMS lockstep)

# The API's example needs the Python that has the OpenAI client.
add_test(NAME manual
  COMMAND with_example_cluster "${PROJECT_SOURCE_DIR}/tests/serving/run.sh" $<TARGET_FILE:lockstep> test_manual)
set_tests_properties(manual PROPERTIES TIMEOUT 1200 ENVIRONMENT "PYTHONPATH=${CMAKE_CURRENT_SOURCE_DIR}")
