#pragma once

#include "engine/diagnosis/selftest/device_values.h"
#include "engine/diagnosis/selftest/selftest.h"

namespace lockstep::selftest {

/// A fresh back end, as the only rank of a job.
class Bench {
 public:
  Bench(const BackendMaker& make_backend, const WorkLimits& limits) : backend_(make_backend(limits, recorder_)) {}

  Backend& backend() { return *backend_; }

  /// Runs a step that fills `out`, and reads it. What the step leaves out is NaN.
  Values run(const Batch& batch, MatrixView out, const std::function<void(Operations&)>& forward);

 private:
  Recorder recorder_;
  std::unique_ptr<Backend> backend_;
};

/// Keeps the first thing that a check finds wrong.
class Findings {
 public:
  Findings(DType type, std::string name) : check_{type, std::move(name)} {}

  void note(const std::optional<std::string>& difference, std::string_view circumstances);
  const Check& check() const { return check_; }

 private:
  Check check_;
};

/// A chunk of a prompt from position 0, with the first pages.
Batch prompt_of(int tokens);

/// The rows of the batch's chunks, all of one text, whose rows are `all`.
Values rows_of(const Batch& batch, const Values& all);

std::vector<Check> check_norms(const BackendMaker& make_backend, DType type);
std::vector<Check> check_gemm(const BackendMaker& make_backend, DeviceKind device, DType type);
std::vector<Check> check_quantised_gemm(const BackendMaker& make_backend, DeviceKind device, DType type);
std::vector<Check> check_attention(const BackendMaker& make_backend, DType type);
std::vector<Check> check_logits(const BackendMaker& make_backend, DType type);

}  // namespace lockstep::selftest
