lockstep_test(drills SOURCES drills_test.cpp LIBRARIES lockstep::test_program PROGRAMS lockstep)
lockstep_test(faults SOURCES faults_test.cpp LIBRARIES lockstep::test_program lockstep::test_sshd PROGRAMS lockstep)
lockstep_test(pinning
  SOURCES pinning_test.cpp ../../inference/checkpoint/mock_hub.cpp
  LIBRARIES lockstep::test_program lockstep::test_sshd OpenSSL::Crypto
  PROGRAMS lockstep)
lockstep_test(job
  SOURCES alarms_test.cpp decay_test.cpp incident_test.cpp job_test.cpp policy_test.cpp recovery_test.cpp
  LIBRARIES lockstep::job lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)

lockstep_benchmark(soak_faults
  SOURCES soak_faults.cpp soak_job.cpp
  LIBRARIES lockstep::daemon lockstep::options lockstep::test_program lockstep::test_sshd
  PROGRAMS lockstep)
