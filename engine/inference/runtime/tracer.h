#pragma once

#include <span>
#include <vector>

#include "engine/api/rank_messages.h"
#include "engine/inference/backend/backend.h"
#include "engine/inference/runtime/step_plan.h"

namespace lockstep {

/// Stands before a step's communicator, and takes digests of all that this rank has computed, for an audit. It copies
/// the data to the host and hashes it there, so it does not rely on the device under test.
class Tracer final : public Communicator {
 public:
  /// The batch must have no bucket.
  Tracer(Communicator& inner, Backend& backend, const Batch& batch, TraceLevel level)
      : inner_(inner), backend_(backend), batch_(batch), level_(level) {}

  MatrixView gather(const Gather& slices, Site site, MatrixView whole) override;
  MatrixView gather_to_first(const Gather& slices, Site site, MatrixView whole) override;
  void gather_and_add(const Gather& update, Site site, const Residual& residual) override;
  void gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                         MatrixView hidden) override;
  void send(MatrixView hidden, Site site, void* staging) override;
  void receive(MatrixView hidden, Site site, void* staging) override;

  std::vector<PartDigest> take_parts() { return std::move(parts_); }

 private:
  MatrixView download(MatrixView matrix);
  uint64_t digest_of(MatrixView matrix);
  void trace_slice(const Gather& slices, Site site);
  void trace_hidden(MatrixView hidden, Site site);

  Communicator& inner_;
  Backend& backend_;
  const Batch& batch_;
  TraceLevel level_;
  std::vector<std::byte> copy_;
  std::vector<PartDigest> parts_;
};

/// The leader's last part of a step.
PartDigest trace_choice(std::span<const LogitSummary> summaries, std::span<const ChosenToken> chosen);

}  // namespace lockstep
