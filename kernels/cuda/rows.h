#pragma once

#include "engine/inference/backend/logits.h"
#include "engine/inference/backend/weight.h"
#include "kernels/cuda/runtime/step_state.h"

/// Small kernels that work row by row. Operations and Backend say what they do.
namespace lockstep::cuda {

void embed(Stream& stream, const StepView& step, MatrixView out, const Weight& table, Range vocabulary, float scale);
void add_positions(Stream& stream, const StepView& step, MatrixView hidden, MatrixView table);
void select_last_rows(Stream& stream, const StepView& step, MatrixView out, MatrixView in);
void copy_rows(Stream& stream, MatrixView out, MatrixView in);
void apply_gate(Stream& stream, MatrixView values, MatrixView gate);
void soft_cap(Stream& stream, MatrixView logits, float cap);
void fill_random(Stream& stream, MatrixView out, uint64_t key, int first_row, float centre, float spread);

/// Made-up numbers in memory of their own, for checks and timings.
struct RandomMatrix {
  RandomMatrix(Stream& stream, DType type, int rows, int columns, uint64_t key = 1)
      : memory(allocate_device_bytes(int64_t{rows} * round_up(columns, kTile) * size_of(type))),
        view{memory.get(), type, rows, columns, round_up(columns, kTile)} {
    fill_random(stream, view, key, 0, 0, 1);
  }

  DeviceMemory<> memory;
  MatrixView view;
};

/// `parts` is [chunk][part].
void reduce_logits(Stream& stream, const StepView& step, MatrixView logits, LogitPart* parts);

/// A digest of a float32 matrix that depends on each element's row and column. Waits for the stream.
uint64_t digest_of(Stream& stream, MatrixView matrix);

}  // namespace lockstep::cuda
