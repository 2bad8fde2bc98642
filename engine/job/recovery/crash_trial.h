#pragma once

#include <limits>
#include <optional>
#include <vector>

#include "engine/api/request.h"
#include "engine/job/recovery/suspects.h"

namespace lockstep {

/// Finds out whether a request crashes ranks. A request's work is deterministic, so it would crash them again before
/// its next token. After a crash, the new ranks therefore get a harmless request first, which a broken device fails
/// too. Then they get the interrupted requests one at a time, each once the one before it has a token.
class CrashTrial {
 public:
  static constexpr RequestId kCanary = std::numeric_limits<RequestId>::min();

  struct Conviction {
    RequestId request = 0;
    std::optional<RankCrash> earlier;  ///< The crash that this explains too, unless another conviction has.
  };

  bool is_active() const { return !crashes_.empty(); }

  /// The ranks are lost. Returns the request on trial, if they have crashed as they did before.
  std::optional<Conviction> note_loss(const std::optional<RankCrash>& crash);

  /// The request that is to go first, if these ranks have not had it.
  std::optional<Request> take_canary();

  /// No other request may be sent meanwhile.
  bool awaits_token() const { return on_trial_.has_value(); }
  void put_on_trial(RequestId request) { on_trial_ = request; }

  /// The request has a new token, or has ended.
  void note_progress(RequestId request);

  /// Every interrupted request has had its turn.
  void finish() { crashes_.clear(); }

 private:
  struct PastCrash {
    RankCrash crash;
    bool explained = false;
  };

  std::vector<PastCrash> crashes_;
  std::optional<RequestId> on_trial_;
  bool canary_sent_ = false;
};

}  // namespace lockstep
