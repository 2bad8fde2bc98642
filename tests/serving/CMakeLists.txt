lockstep_test(serving
  SOURCES api_server_test.cpp background_writer_test.cpp batch_recovery_test.cpp batch_test.cpp dispatcher_test.cpp
    http_test.cpp records_test.cpp tables_test.cpp
  LIBRARIES lockstep::test_program lockstep::agent lockstep::options lockstep::serving lockstep::test_processes lockstep::test_sshd
  PROGRAMS lockstep)

foreach(suite
    anthropic api bad_days batch batch_formats benchmark chat load responses scores server structured templates terminal
    tls tools verify)
  add_test(NAME serving_${suite} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" $<TARGET_FILE:lockstep> test_${suite})
  set_tests_properties(serving_${suite} PROPERTIES TIMEOUT 1200)
endforeach()
if(LOCKSTEP_SANITIZERS)
  set_tests_properties(serving_load serving_server PROPERTIES ENVIRONMENT LOCKSTEP_SANITIZED=1)
endif()
