lockstep_test(model SOURCES model_test.cpp LIBRARIES lockstep::model lockstep::checkpoint lockstep::cpu)
