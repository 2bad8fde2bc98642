lockstep_test(detached
  SOURCES client_test.cpp jobs_fixture.cpp
  LIBRARIES lockstep::detached lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
