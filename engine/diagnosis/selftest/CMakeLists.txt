lockstep_library(selftest
  SOURCES attention_checks.cpp device_values.cpp gemm_checks.cpp quantised_values.cpp reference.cpp row_checks.cpp
          selftest.cpp values.cpp
  PUBLIC lockstep::backend)
