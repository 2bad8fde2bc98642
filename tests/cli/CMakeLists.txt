lockstep_test(cli
  SOURCES commands_test.cpp generate_test.cpp
  LIBRARIES lockstep::cli lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
