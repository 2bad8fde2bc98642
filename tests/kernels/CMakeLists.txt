lockstep_test(kernels
  SOURCES attention_bench.cpp attention_test.cpp exchange.cpp many_ranks_test.cpp one_rank_test.cpp product_test.cpp
          reference.cpp rows_test.cpp test_rank.cpp values.cpp
  LIBRARIES lockstep::cpu lockstep::test_device PkgConfig::Highway)

# These do billions of operations.
set_source_files_properties(reference.cpp values.cpp PROPERTIES COMPILE_OPTIONS -O2)
