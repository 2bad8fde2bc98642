lockstep_test(protocol SOURCES protocol_test.cpp LIBRARIES lockstep::protocol)
