add_executable(lockstep-node main.cpp)
target_link_libraries(lockstep-node PRIVATE lockstep::agent lockstep::cpu lockstep::cuda_loader)
# A bundle keeps its libraries in ../lib. Only the old RPATH also finds the libraries that those need.
target_link_options(lockstep-node PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep-node PROPERTIES BUILD_RPATH "$ORIGIN/../lib" INSTALL_RPATH "$ORIGIN/../lib")

# The CUDA of the back end, as 13000 for 13.0. Without a toolkit, the oldest that a back end is built with.
get_directory_property(cuda DIRECTORY "${PROJECT_SOURCE_DIR}/kernels/cuda" DEFINITION CUDAToolkit_VERSION)
set(cuda_version 12030)
if(cuda MATCHES "^([0-9]+)\\.([0-9]+)")
  math(EXPR cuda_version "${CMAKE_MATCH_1} * 1000 + ${CMAKE_MATCH_2} * 10")
endif()
target_compile_definitions(lockstep-node PRIVATE LOCKSTEP_CUDA_VERSION=${cuda_version})
