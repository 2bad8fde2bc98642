lockstep_library(test_processes SOURCES processes.cpp PUBLIC lockstep::base)

lockstep_test(agent SOURCES agent_test.cpp LIBRARIES lockstep::agent lockstep::test_processes)
