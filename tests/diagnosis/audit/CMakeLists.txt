lockstep_test(audit
  SOURCES audit_test.cpp command_test.cpp selftest_test.cpp
  LIBRARIES lockstep::audit lockstep::selftest lockstep::test_device lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
