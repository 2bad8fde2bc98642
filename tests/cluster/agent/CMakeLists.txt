lockstep_test(agent
  SOURCES agent_test.cpp file_receiver_test.cpp host_memory_test.cpp
  LIBRARIES lockstep::agent lockstep::hub lockstep::cpu lockstep::test_processes)
