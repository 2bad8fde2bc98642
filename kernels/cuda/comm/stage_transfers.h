#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/diagnosis/recorder/recorder.h"
#include "engine/inference/backend/links.h"
#include "kernels/cuda/runtime/stream.h"

namespace lockstep::cuda {

/// Moves hidden states between the device and the links to the neighbouring stages. The host does the waiting, so the
/// GPU is free meanwhile. Buffers change from step to step, so none of this can be captured in a graph.
class StageTransfers {
 public:
  StageTransfers(Links& links, Recorder& recorder, Stream& stream)
      : links_(links), recorder_(recorder), stream_(stream) {}

  /// Waits for the stage before, and queues the copy to the device.
  void receive(std::span<std::byte> staging) {
    copy(staging.data(), links_.receive_from_previous_stage(staging.size()));
  }

  /// Queues the copy from the device.
  void prepare_send(std::span<const std::byte> staging) {
    const RaisedGauge waiting(recorder_, Gauge::Sending);
    copy(links_.next_stage_buffer().data(), staging);
    unsent_bytes_ = staging.size();
  }

  /// Once the stream has done that copy, if there was one.
  void finish_send() {
    if (unsent_bytes_ > 0) links_.send_to_next_stage(std::exchange(unsent_bytes_, 0));
  }

 private:
  void copy(std::byte* target, std::span<const std::byte> source) {
    check(cudaMemcpyAsync(target, source.data(), source.size(), cudaMemcpyDefault, stream_.for_other_work()),
          "copy a hidden state");
  }

  Links& links_;
  Recorder& recorder_;
  Stream& stream_;
  size_t unsent_bytes_ = 0;
};

}  // namespace lockstep::cuda
