#include "kernels/cuda/runtime/kernel_registry.h"

#include <vector>

#include "kernels/cuda/runtime/resources.h"

namespace lockstep::cuda {
namespace {

std::vector<const void*>& registered_kernels() {
  static std::vector<const void*> kernels;
  return kernels;
}

}  // namespace

// nvcc has each kernel registered with the runtime as the library is loaded. The linker's --wrap leads that past here.
using RegisterKernel = void(void** module, const char* kernel, char* device_function, const char* name,
                            int thread_limit, uint3* thread, uint3* block, dim3* block_size, dim3* grid_size,
                            int* warp_size);
RegisterKernel register_with_runtime asm("__real___cudaRegisterFunction");
RegisterKernel register_kernel asm("__wrap___cudaRegisterFunction");

void register_kernel(void** module, const char* kernel, char* device_function, const char* name, int thread_limit,
                     uint3* thread, uint3* block, dim3* block_size, dim3* grid_size, int* warp_size) {
  registered_kernels().push_back(kernel);
  register_with_runtime(module, kernel, device_function, name, thread_limit, thread, block, block_size, grid_size,
                        warp_size);
}

void load_all_kernels() {
  for (const void* kernel : registered_kernels()) {
    cudaFuncAttributes attributes{};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
      cudaGetLastError();  // Hopper's own kernels have no code for other cards, and are never launched there.
    } else {
      check(status, "load a kernel");
    }
  }
}

}  // namespace lockstep::cuda
