lockstep_test(base SOURCES fair_queue_test.cpp json_test.cpp json_view_test.cpp numbers_test.cpp secrets_test.cpp LIBRARIES lockstep::base)
