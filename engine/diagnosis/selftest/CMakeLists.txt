lockstep_library(selftest
  SOURCES attention_checks.cpp delta_net_checks.cpp device_values.cpp expert_checks.cpp gemm_checks.cpp
          quantised_values.cpp reference.cpp row_checks.cpp selftest.cpp values.cpp
  PUBLIC lockstep::backend)
