lockstep_test(detached
  SOURCES client_test.cpp commands_test.cpp jobs_fixture.cpp server_test.cpp
  LIBRARIES lockstep::daemon lockstep::test_program
  PROGRAMS lockstep)

lockstep_test(detached_hosts
  SOURCES host_test.cpp jobs_fixture.cpp
  LIBRARIES lockstep::daemon lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
