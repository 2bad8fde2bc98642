lockstep_test(drills SOURCES drills_test.cpp LIBRARIES lockstep::test_program PROGRAMS lockstep)
lockstep_test(faults SOURCES faults_test.cpp LIBRARIES lockstep::test_program lockstep::test_sshd PROGRAMS lockstep)
lockstep_test(supervisor
  SOURCES alarms_test.cpp incident_test.cpp recovery_test.cpp supervisor_test.cpp
  LIBRARIES lockstep::supervisor lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
