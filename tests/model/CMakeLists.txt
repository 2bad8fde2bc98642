lockstep_test(model
  SOURCES families_test.cpp full_size_test.cpp model_test.cpp
  LIBRARIES lockstep::model lockstep::checkpoint lockstep::cpu lockstep::test_device)
