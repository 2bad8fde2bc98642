lockstep_test(diagnosis SOURCES simulation.cpp simulation_test.cpp verdict_test.cpp LIBRARIES lockstep::diagnosis)
