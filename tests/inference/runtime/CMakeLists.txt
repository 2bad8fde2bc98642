lockstep_test(runtime
  SOURCES drafters_test.cpp exactness_test.cpp generation_test.cpp input_processor_test.cpp kv_cache_manager_test.cpp
          model_settings_test.cpp output_test.cpp pipeline_test.cpp planning_ahead_test.cpp prefill_budget_test.cpp
          resume_test.cpp scheduler_test.cpp scoring_test.cpp scrubber_test.cpp speculation_test.cpp step_plan_test.cpp
          random_adapter.cpp thread_job.cpp
  LIBRARIES lockstep::runtime lockstep::cpu lockstep::test_device)
# Its ranks take turns thousands of times, and beside other work each turn waits for a time slice.
set_tests_properties(runtime PROPERTIES RUN_SERIAL ON)
