#pragma once

#include <memory>

#include "engine/inference/backend/backend.h"

namespace lockstep::test {

/// Passes every call on to another back end, for a test to override some.
class WrappedBackend : public Backend {
 public:
  explicit WrappedBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) override {
    inner_->fill_random(out, key, first_row, centre, spread);
  }
  void* allocate(int64_t bytes) override { return inner_->allocate(bytes); }
  void* allocate_host(int64_t bytes) override { return inner_->allocate_host(bytes); }
  bool uses_host_memory() const override { return inner_->uses_host_memory(); }
  void upload(void* target, const void* source, int64_t bytes) override { inner_->upload(target, source, bytes); }
  void download(void* target, const void* source, int64_t bytes) override { inner_->download(target, source, bytes); }
  void upload_packed(MatrixView target, const QuantisedRows& rows) override { inner_->upload_packed(target, rows); }
  void prepare(const Linear& linear, int max_rows) override { inner_->prepare(linear, max_rows); }
  uint64_t hash(const void* memory, int64_t bytes) override { return inner_->hash(memory, bytes); }
  void join(Rendezvous& rendezvous, Links& links) override { inner_->join(rendezvous, links); }
  void run(const Batch& batch, const std::function<void(Operations&, Communicator&)>& forward) override {
    inner_->run(batch, forward);
  }
  std::vector<LogitSummary> logit_summaries() override { return inner_->logit_summaries(); }
  std::vector<ChosenToken> choose_tokens(MatrixView logits, std::span<const TokenChoice> choices) override {
    return inner_->choose_tokens(logits, choices);
  }
  std::vector<std::vector<ChosenToken>> top_logits(MatrixView logits, std::span<const int> rows, int count) override {
    return inner_->top_logits(logits, rows, count);
  }
  DeviceSpeed measure_speed() override { return inner_->measure_speed(); }

 private:
  std::unique_ptr<Backend> inner_;
};

}  // namespace lockstep::test
