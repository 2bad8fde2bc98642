#pragma once

#include "engine/diagnosis/selftest/reference.h"
#include "engine/inference/backend/backend.h"

/// Moves Values to a back end's memory and back.
namespace lockstep::selftest {

/// A copy of `values`, padded with zeros; no matrix if it has neither rows nor columns.
MatrixView upload(Backend& backend, const Values& values, DType type);

/// These rows, packed for a job of this type, without their row scales.
Weight upload(Backend& backend, const QuantisedRows& matrix, Range rows, DType type);

/// Uploads and prepares these outputs of the layer. Call it before the first step.
Linear upload(Backend& backend, const Layer& layer, Range outputs, DType type, int max_rows);

/// Leaves the padding as it is.
void write_values(Backend& backend, MatrixView view, const Values& values);
Values read_values(Backend& backend, MatrixView view);

/// With the padding.
std::vector<std::byte> read_bytes(Backend& backend, MatrixView view);

}  // namespace lockstep::selftest
