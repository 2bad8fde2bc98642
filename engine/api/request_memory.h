#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/api/plan.h"

/// The host memory that requests may take in the leader's process. The controller and the leader enforce these bounds,
/// and the plan of a CPU rank counts them.
namespace lockstep {

/// Ordinary text has about 4 bytes a token.
constexpr int64_t max_prompt_bytes(int context) { return std::max(int64_t{256} << 10, int64_t{32} * context); }

/// The controller holds requests back while the leader has yet to accept this much of them.
inline constexpr int64_t kUnacceptedBytes = int64_t{1} << 20;

/// It does so too while those that are open in the leader take this much.
inline int64_t request_window_bytes(const JobPlan& plan) {
  const bool on_gpu = plan.ranks[plan.leader()].device.kind == DeviceKind::Cuda;
  return std::max(int64_t{on_gpu ? 256 : 16} << 20, 8 * max_prompt_bytes(plan.context));
}

/// Room beyond both, for small requests of callers that have none in the leader.
inline constexpr int64_t kNewcomerBytes = int64_t{2} << 20;

/// The leader starts no step while this many of its reports wait to be sent.
inline constexpr int kMaxUnsentReports = 4096;

/// What a token's report takes while it waits, with all the top log-probabilities that it may have.
inline constexpr int64_t kTokenReportBytes = 1536;

/// A step's reports are one message, unless they take more than this in memory.
inline constexpr int64_t kReportMessageBytes = int64_t{128} << 10;

inline constexpr int64_t kMaxGrammarSourceBytes = int64_t{256} << 10;

/// What a grammar takes once it is compiled and its masks are filled in.
constexpr int64_t grammar_bytes(int64_t source_bytes) {
  return source_bytes == 0 ? 0 : (256 << 10) + 64 * source_bytes;
}

/// The leader keeps this much of grammars that no request uses any more, and as much of masks that grammars share.
inline constexpr int64_t kGrammarCacheBytes = int64_t{16} << 20;

/// With so many stages, whatever the plan has.
inline int64_t leader_request_bytes(const JobPlan& plan, int stages) {
  const int64_t unaccepted = 4 * (kUnacceptedBytes + kNewcomerBytes);  // As JSON too.
  const int64_t encoding = 128 * max_prompt_bytes(plan.context);       // On two threads.
  // As many again may have been pre-empted. Each has a copy of its prompt, and the tokens to penalise.
  const int64_t started = int64_t{2} * plan.max_sequences * stages;
  const int64_t sequences = started * 12 * plan.context;
  const int64_t answers = int64_t{96} * plan.kv_tokens;
  // Lookup's indexes. Any other drafter keeps less of a sequence.
  const int64_t draft_indexes = plan.engine.draft == DraftKind::None ? 0 : int64_t{16} * 128 * plan.context;
  const int64_t reports = kMaxUnsentReports * kTokenReportBytes + 16 * kReportMessageBytes;  // One as JSON.
  // An index of the vocabulary, and a row of logits for each sequence whose mask is late.
  const int64_t grammars = 2 * kGrammarCacheBytes + (256 + 2 * started) * plan.vocabulary;
  return request_window_bytes(plan) + kNewcomerBytes + unaccepted + encoding + sequences + answers + draft_indexes +
         reports + grammars;
}

}  // namespace lockstep
