lockstep_library(cpu
  SOURCES
    backend.cpp block.cpp kernels.cpp monitor.cpp operations.cpp rows.cpp thread_pool.cpp
    attention/attention.cpp
    comm/communicator.cpp
    gemm/gemm.cpp gemm/packed_tile.cpp
    moe/experts.cpp recurrent/delta_net.cpp
  PUBLIC lockstep::backend
  PRIVATE PkgConfig::Highway PkgConfig::XxHash)

# Highway includes it again for each instruction set.
lockstep_compile_alone(kernels.cpp)

# Only instruction sets with fused multiply-add and a fixed width, and the fallback that Highway demands.
target_compile_definitions(lockstep_cpu PRIVATE
  "HWY_DISABLED_TARGETS=~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR)")
