add_test(NAME package COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh" "${PROJECT_BINARY_DIR}")
set_tests_properties(package PROPERTIES TIMEOUT 1200)

if(LOCKSTEP_USE_FOUND_TOOLKIT AND CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  add_test(NAME architectures COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/architectures_test.sh"
    "${CUDAToolkit_NVCC_EXECUTABLE}" "${NCCL_INCLUDE_DIR}" "${xgrammar_SOURCE_DIR}")
endif()
