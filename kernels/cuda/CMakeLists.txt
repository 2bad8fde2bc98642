lockstep_library(cuda_loader SOURCES loader.cpp monitor.cpp PUBLIC lockstep::backend lockstep::os)

# packaging/cmake/CudaBackends.cmake looks for the toolkit and NCCL's header.
if(NOT LOCKSTEP_USE_FOUND_TOOLKIT)
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # Machine code runs on the later chips of its major version, so that for 8.0 serves all of Ampere and Ada. Any other
  # card compiles the PTX of 9.0. has_machine_code() in engine/api/cuda_backends.h must agree.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
enable_language(CUDA)
# CMake 3.25 does not know that nvcc takes C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)

# WGMMA exists on compute capability 9.0 alone.
add_library(lockstep_cuda_sm90 OBJECT
  attention/attention_prefill_sm90.cu gemm/gemm_quantised_sm90_kernel.cu gemm/gemm_sm90_kernel.cu
  moe/expert_gemm_sm90.cu)
set_target_properties(lockstep_cuda_sm90 PROPERTIES CUDA_ARCHITECTURES OFF CUDA_VISIBILITY_PRESET hidden)
target_compile_options(lockstep_cuda_sm90 PRIVATE -gencode=arch=compute_90a,code=sm_90a)

add_library(lockstep-cuda MODULE
  backend.cpp operations.cpp rows.cu version.cpp
  attention/attention_decode.cu attention/attention_float32.cu attention/attention_prefill.cu
  comm/communicator.cpp comm/drill.cu comm/exchange.cu comm/nccl_links.cpp
  gemm/cublas_lt.cpp gemm/finish_linear.cu gemm/gemm_cublaslt.cpp gemm/gemm_dispatch.cpp gemm/gemm_float32.cu
  gemm/gemm_quantised.cu gemm/gemm_skinny.cu gemm/gemm_sm90.cpp
  moe/expert_gemm.cu moe/expert_gemm_float32.cu moe/routing.cu
  quantised/dequantise.cu quantised/packing.cpp
  recurrent/delta_net.cu
  runtime/fetcher.cpp runtime/hasher.cu runtime/kernel_registry.cpp runtime/memory_speed.cpp runtime/resources.cpp
  runtime/step_state.cpp runtime/stream.cpp runtime/uploader.cpp
  sampling/sampler.cpp sampling/sampler_kernel.cu sampling/top_logits.cu)
lockstep_compile_together(lockstep-cuda)
add_dependencies(cuda_backends lockstep-cuda)
set_target_properties(lockstep-cuda PROPERTIES OUTPUT_NAME lockstep-cuda${CUDAToolkit_VERSION_MAJOR})
target_link_libraries(lockstep-cuda PRIVATE lockstep_cuda_sm90 lockstep::backend lockstep::os CUDA::cudart_static)
target_include_directories(lockstep-cuda SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
foreach(target lockstep_cuda_sm90 lockstep-cuda)
  # Without contraction, results are rounded only where the source says.
  target_compile_options(${target} PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:-fmad=false;$<$<BOOL:${LOCKSTEP_WERROR}>:--Werror=all-warnings>>")
endforeach()
target_link_options(lockstep-cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
target_link_options(lockstep-cuda PRIVATE LINKER:--wrap=__cudaRegisterFunction)  # For runtime/kernel_registry.cpp.
# In the archive its libraries lie beside it, where ldd must find them to gather a bundle.
target_link_options(lockstep-cuda PRIVATE LINKER:--disable-new-dtags)
set_target_properties(lockstep-cuda PROPERTIES BUILD_RPATH "$ORIGIN")
set_target_properties(lockstep-cuda PROPERTIES CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
