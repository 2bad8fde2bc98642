lockstep_test(cli
  SOURCES commands_test.cpp edited_configs_test.cpp generate_test.cpp
  LIBRARIES lockstep::cli lockstep::text lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
lockstep_test(hub_plan
  SOURCES hub_plan_test.cpp ../inference/checkpoint/mock_hub.cpp
  LIBRARIES lockstep::test_program lockstep::test_sshd OpenSSL::Crypto
  PROGRAMS lockstep)

add_test(NAME cli_reference
  COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/reference_test.py" $<TARGET_FILE:lockstep> "${PROJECT_BINARY_DIR}/share")

# A sanitizer's own memory is in no plan.
if(NOT LOCKSTEP_SANITIZERS)
  add_test(NAME cli_memory COMMAND python3 -B "${CMAKE_CURRENT_SOURCE_DIR}/memory_test.py" $<TARGET_FILE:lockstep>)
endif()
