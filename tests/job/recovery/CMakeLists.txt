lockstep_test(drills SOURCES drills_test.cpp LIBRARIES lockstep::test_program PROGRAMS lockstep)
lockstep_test(faults SOURCES faults_test.cpp LIBRARIES lockstep::test_program lockstep::test_sshd PROGRAMS lockstep)
lockstep_test(pinning
  SOURCES pinning_test.cpp ../../inference/checkpoint/mock_hub.cpp
  LIBRARIES lockstep::test_program lockstep::test_sshd OpenSSL::Crypto
  PROGRAMS lockstep)
lockstep_test(supervisor
  SOURCES alarms_test.cpp incident_test.cpp policy_test.cpp recovery_test.cpp supervisor_test.cpp
  LIBRARIES lockstep::supervisor lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)

# A command of its own, outside ctest.
add_executable(soak_faults soak_faults.cpp soak_job.cpp)
target_link_libraries(soak_faults PRIVATE lockstep::daemon lockstep::options lockstep::test_program lockstep::test_sshd)
set_target_properties(soak_faults PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
add_dependencies(soak_faults lockstep)
