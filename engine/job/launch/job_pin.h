#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/api/model_source.h"
#include "engine/base/error.h"
#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep {

struct ModelFound;

/// The model as one host had it.
struct PinnedCopy {
  std::string host;
  std::optional<int> port;
  std::string folder;  ///< For a hub model, the snapshot of its commit.
  std::vector<FileHash> text_hashes;
  std::string adapter_folder;
};

/// What a job's first launch found, and every later one must have, so that requests carry on with the same bits.
struct JobPin {
  std::vector<PinnedCopy> copies;
  std::vector<FileHash> weight_hashes;
  std::vector<FileHash> leader_text_hashes;  ///< Only the leader reads these files, so other hosts' may differ.
  std::optional<int> cuda_major;             ///< Without its oldest host, a job could take a newer back end.

  /// The same for the same files, whatever their folder, hosts and times.
  std::string model_digest() const;

  /// Null for a host that had no part in the first launch.
  const PinnedCopy* copy_on(const Host& host) const;

  /// Throws model_lost() unless the host has what it had.
  void check(const Host& host, const ModelFound& model) const;

  /// Bad input unless the host can take over from the first leader's.
  void check_leader(const Host& host, const ModelFound& model) const;
};

[[nodiscard]] inline Error model_lost(const std::string& message) {
  return {ErrorKind::Fault, message, ErrorCode::ModelLost};
}

}  // namespace lockstep
