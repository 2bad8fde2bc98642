lockstep_benchmark(time_steps
  SOURCES time_steps.cpp
  LIBRARIES lockstep::planner lockstep::test_device lockstep::test_support)
lockstep_benchmark(time_gemms SOURCES time_gemms.cpp LIBRARIES lockstep::test_device lockstep::test_weights)
