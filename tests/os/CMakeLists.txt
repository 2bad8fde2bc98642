lockstep_test(os SOURCES files_test.cpp process_test.cpp LIBRARIES lockstep::os)
