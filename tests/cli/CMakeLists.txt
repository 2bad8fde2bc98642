lockstep_test(cli
  SOURCES commands_test.cpp faults_test.cpp generate_test.cpp program.cpp
  LIBRARIES lockstep::agent lockstep::cli lockstep::test_processes lockstep::test_sshd
  PROGRAMS lockstep)
