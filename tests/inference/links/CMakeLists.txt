lockstep_test(links SOURCES links_test.cpp LIBRARIES lockstep::links)
