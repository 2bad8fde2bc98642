#include <cuda_runtime_api.h>

#include "kernels/cuda/entry.h"

int lockstep_cuda_version() { return CUDART_VERSION; }
