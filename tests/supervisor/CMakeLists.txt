lockstep_test(faults
  SOURCES faults_test.cpp
  LIBRARIES lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
