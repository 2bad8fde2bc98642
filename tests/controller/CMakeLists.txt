lockstep_test(controller
  SOURCES controller_test.cpp launch_test.cpp
  LIBRARIES lockstep::controller lockstep::test_processes lockstep::test_sshd
  PROGRAMS lockstep-node)
