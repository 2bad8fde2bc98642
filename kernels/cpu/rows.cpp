#include "kernels/cpu/rows.h"

#include "kernels/cpu/kernels.h"

namespace lockstep::cpu {

Inspection inspect(const void* elements, DType type, Range columns) {
  return best_kernels().inspect(elements, type, columns);
}

}  // namespace lockstep::cpu
