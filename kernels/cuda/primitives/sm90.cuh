#pragma once

#include <cuda.h>

#include "kernels/cuda/primitives/barriers.cuh"

/// Instructions that only compute capability 9.0 has: TMA copies and WGMMA.
namespace lockstep::cuda {

inline constexpr int kGroupThreads = 4 * kWarp;

/// A box that a TMA copy brings is this many 16-bit columns wide, and is swizzled in groups of eight rows.
inline constexpr int kBoxColumns = 64;
inline constexpr int kBoxRowBytes = 2 * kBoxColumns;
inline constexpr int kBoxAlignment = 8 * kBoxRowBytes;

__device__ inline void synchronize_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// True in one lane of the warp. Unlike a test of the lane's number, it lets the compiler issue TMA copies directly.
__device__ inline bool is_elected() {
  uint32_t elected;
  asm volatile("{\n.reg .pred one;\nelect.sync _|one, 0xFFFFFFFF;\nselp.u32 %0, 1, 0, one;\n}" : "=r"(elected));
  return elected != 0;
}

/// Copies a multiple of 16 bytes.
__device__ inline void copy_run(uint32_t target, const void* source, int bytes, CopyBarrier barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(target),
      "l"(source), "r"(bytes), "r"(barrier.address), "l"(policy)
      : "memory");
}

/// What lies outside the tensor arrives as zero. With `to_pair`, both blocks of the cluster get the box.
__device__ inline void copy_box(uint32_t target, const CUtensorMap& tensor, int row, int column, CopyBarrier barrier,
                                bool to_pair, uint64_t policy) {
  if (to_pair) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint "
        "[%0], [%1, {%2, %3}], [%4], %5, %6;" ::"r"(target),
        "l"(&tensor), "r"(column), "r"(row), "r"(barrier.address), "h"(uint16_t{3}), "l"(policy)
        : "memory");
  } else {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
        "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
        "l"(&tensor), "r"(column), "r"(row), "r"(barrier.address), "l"(policy)
        : "memory");
  }
}

__device__ inline void prefetch_description(const CUtensorMap& tensor) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tensor) : "memory");
}

/// Describes 16 columns of a box, from the one at `address`, as an operand of group_multiply_add().
__device__ inline uint64_t box_operand(uint32_t address) {
  constexpr uint64_t kSwizzled = uint64_t{1} << 62;
  return kSwizzled | uint64_t{kBoxAlignment >> 4} << 32 | uint64_t{1} << 16 | (address & 0x3FFFF) >> 4;
}

/// Likewise, 16 columns that lie as 8 × 8 matrices: a pair for every eight rows, each `pair_bytes` after the last.
__device__ inline uint64_t matrices_operand(uint32_t address, int pair_bytes) {
  return static_cast<uint64_t>(pair_bytes >> 4) << 32 | uint64_t{128 >> 4} << 16 | (address & 0x3FFFF) >> 4;
}

/// The reverse of load_a().
__device__ inline void store_matrices(uint32_t address, const uint4& words) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(address), "r"(words.x),
               "r"(words.y), "r"(words.z), "r"(words.w)
               : "memory");
}

/// The operand that lies so many bytes further on.
__device__ inline uint64_t moved_operand(uint64_t operand, uint32_t bytes) {
  return operand >> 32 << 32 | (static_cast<uint32_t>(operand) + bytes / 16);
}

/// After ordinary writes to shared memory, and before the barrier that hands them to WGMMA.
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int kPending>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving the uses of sums across a wait.
template <int kCount>
__device__ void pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// The instruction names each of its registers.
#define LOCKSTEP_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define LOCKSTEP_NAMES_24 LOCKSTEP_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define LOCKSTEP_NAMES_32 LOCKSTEP_NAMES_24 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define LOCKSTEP_NAMES_48 LOCKSTEP_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define LOCKSTEP_NAMES_64 LOCKSTEP_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define LOCKSTEP_NAMES_80 LOCKSTEP_NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define LOCKSTEP_NAMES_96 LOCKSTEP_NAMES_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define LOCKSTEP_NAMES_112 \
  LOCKSTEP_NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define LOCKSTEP_NAMES_128 \
  LOCKSTEP_NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define LOCKSTEP_SUMS_4(i) "+f"(sums[i]), "+f"(sums[(i) + 1]), "+f"(sums[(i) + 2]), "+f"(sums[(i) + 3])
#define LOCKSTEP_SUMS_8(i) LOCKSTEP_SUMS_4(i), LOCKSTEP_SUMS_4((i) + 4)
#define LOCKSTEP_SUMS_16(i) LOCKSTEP_SUMS_8(i), LOCKSTEP_SUMS_8((i) + 8)
#define LOCKSTEP_SUMS_24(i) LOCKSTEP_SUMS_16(i), LOCKSTEP_SUMS_8((i) + 16)
#define LOCKSTEP_SUMS_32(i) LOCKSTEP_SUMS_16(i), LOCKSTEP_SUMS_16((i) + 16)
#define LOCKSTEP_SUMS_48(i) LOCKSTEP_SUMS_32(i), LOCKSTEP_SUMS_16((i) + 32)
#define LOCKSTEP_SUMS_64(i) LOCKSTEP_SUMS_32(i), LOCKSTEP_SUMS_32((i) + 32)
#define LOCKSTEP_SUMS_96(i) LOCKSTEP_SUMS_64(i), LOCKSTEP_SUMS_32((i) + 64)
#define LOCKSTEP_SUMS_112(i) LOCKSTEP_SUMS_64(i), LOCKSTEP_SUMS_48((i) + 64)
#define LOCKSTEP_SUMS_128(i) LOCKSTEP_SUMS_64(i), LOCKSTEP_SUMS_64((i) + 64)
#define LOCKSTEP_STEP(type, width, count, rest, ...)                                                           \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %" #count                                               \
               ", 0;\n"                                                                                        \
               "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" LOCKSTEP_NAMES_##count \
               "}, " rest ";\n}"                                                                               \
               : LOCKSTEP_SUMS_##count(0)                                                                      \
               : "r"(int{adds}), __VA_ARGS__)
#define LOCKSTEP_WGMMA(A, width, count, ...)                                                   \
  template <DType kType>                                                                       \
  __device__ void group_multiply_add(float(&sums)[count], A a, uint64_t b, bool adds = true) { \
    if constexpr (kType == DType::BFloat16) {                                                  \
      LOCKSTEP_STEP("bf16", width, count, __VA_ARGS__);                                        \
    } else {                                                                                   \
      LOCKSTEP_STEP("f16", width, count, __VA_ARGS__);                                         \
    }                                                                                          \
  }
#define LOCKSTEP_FROM_SHARED(width, count, operands) \
  LOCKSTEP_WGMMA(uint64_t, width, count, operands ", adds, 1, 1, 0, 0", "l"(a), "l"(b))
#define LOCKSTEP_FROM_REGISTERS(width, count, operands) \
  LOCKSTEP_WGMMA(uint4, width, count, operands ", adds, 1, 1, 0", "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b))

/// Four warps multiply 64 rows of `a` by so many rows of `b`, and add that to their sums, or else replace them. A warp
/// has 16 rows, and a lane's sums[4j] to sums[4j + 3] are those of multiply_add() for columns 8j to 8j + 7.
LOCKSTEP_FROM_SHARED(32, 16, "%17, %18")
LOCKSTEP_FROM_SHARED(48, 24, "%25, %26")
LOCKSTEP_FROM_SHARED(64, 32, "%33, %34")
LOCKSTEP_FROM_SHARED(96, 48, "%49, %50")
LOCKSTEP_FROM_SHARED(128, 64, "%65, %66")
LOCKSTEP_FROM_SHARED(192, 96, "%97, %98")
LOCKSTEP_FROM_SHARED(224, 112, "%113, %114")
LOCKSTEP_FROM_SHARED(256, 128, "%129, %130")
LOCKSTEP_FROM_REGISTERS(64, 32, "{%33, %34, %35, %36}, %37")
LOCKSTEP_FROM_REGISTERS(128, 64, "{%65, %66, %67, %68}, %69")
LOCKSTEP_FROM_REGISTERS(256, 128, "{%129, %130, %131, %132}, %133")

}  // namespace lockstep::cuda
