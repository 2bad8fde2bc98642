lockstep_test(kernels
  SOURCES attention_bench.cpp attention_test.cpp choice_test.cpp delta_net_test.cpp exchange.cpp experts_test.cpp
          finish_linear_test.cpp gemm_test.cpp integer_gemm_test.cpp many_ranks_test.cpp one_rank_test.cpp
          quantised_full_size_test.cpp quantised_test.cpp rows_test.cpp shared_prefix_test.cpp test_rank.cpp
  LIBRARIES lockstep::cpu lockstep::links lockstep::selftest lockstep::test_device lockstep::test_weights
            PkgConfig::Highway)
# Its ranks take turns thousands of times, and beside other work each turn waits for a time slice.
set_tests_properties(kernels PROPERTIES RUN_SERIAL ON)
