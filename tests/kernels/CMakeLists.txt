lockstep_test(kernels
  SOURCES attention_bench.cpp attention_test.cpp choice_test.cpp exchange.cpp many_ranks_test.cpp one_rank_test.cpp
          product_test.cpp rows_test.cpp test_rank.cpp
  LIBRARIES lockstep::cpu lockstep::selftest lockstep::test_device PkgConfig::Highway)
