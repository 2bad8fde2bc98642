lockstep_benchmark(time_steps
  SOURCES time_steps.cpp
  LIBRARIES lockstep::plan lockstep::test_device lockstep::test_support)
