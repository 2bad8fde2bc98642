lockstep_test(controller
  SOURCES controller_test.cpp launch_test.cpp request_table_test.cpp
  LIBRARIES lockstep::job lockstep::test_processes lockstep::test_sshd
  PROGRAMS lockstep-node)

# Stand-ins for what NVIDIA supplies, and for the CUDA back end.
function(stand_in_library name source)
  add_library(stand_in_${name} MODULE stand_ins/${source})
  set_target_properties(stand_in_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/stand-ins")
  target_link_libraries(stand_in_${name} PRIVATE ${ARGN})
endfunction()
stand_in_library(nvml nvml.cpp)
# Like the real one: UBSan would compare the names of its C types with those that the monitor gives them.
target_compile_options(stand_in_nvml PRIVATE -fno-sanitize=all)
stand_in_library(vendor vendor.cpp)
stand_in_library(newer_vendor vendor.cpp)
target_sources(stand_in_newer_vendor PRIVATE stand_ins/newer_vendor.cpp)
set_target_properties(stand_in_newer_vendor PROPERTIES BUILD_RPATH "$ORIGIN")  # As in a conda environment.
stand_in_library(unlimited unlimited.cpp)
target_compile_options(stand_in_unlimited PRIVATE -fno-sanitize=all)  # It is preloaded into shells too.
stand_in_library(backend backend.cpp lockstep::cpu)

lockstep_test(gpu_hosts
  SOURCES gather_trial_test.cpp gpu_hosts_test.cpp nccl_network_test.cpp
  LIBRARIES lockstep::agent lockstep::job lockstep::test_processes lockstep::test_sshd
  PROGRAMS lockstep-node stand_in_backend stand_in_newer_vendor stand_in_nvml stand_in_unlimited stand_in_vendor)
target_compile_definitions(test_gpu_hosts PRIVATE STAND_INS="${PROJECT_BINARY_DIR}/tests/stand-ins")

set(cluster_libraries lockstep::job lockstep::test_program lockstep::test_sshd)
lockstep_test(launching SOURCES doctor_test.cpp launching_test.cpp LIBRARIES ${cluster_libraries} PROGRAMS lockstep)
lockstep_test(networks SOURCES networks_test.cpp privacy_test.cpp LIBRARIES ${cluster_libraries} PROGRAMS lockstep)
lockstep_test(reconnect SOURCES reconnect_test.cpp LIBRARIES ${cluster_libraries} PROGRAMS lockstep-node)

foreach(name benchmark_logins soak_launches)
  lockstep_benchmark(${name} SOURCES ${name}.cpp LIBRARIES lockstep::test_program lockstep::test_sshd PROGRAMS lockstep)
endforeach()
lockstep_benchmark(growth_wire
  SOURCES ../../benchmarks/growth_wire.cpp
  LIBRARIES lockstep::agent lockstep::cluster lockstep::test_sshd PkgConfig::LibSsh)
