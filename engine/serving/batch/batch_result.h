#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/serving/batch/batch_input.h"

/// The formats of a batch's results and failure records.
namespace lockstep {

/// Keys may be added without raising it.
inline constexpr int kBatchFormat = 1;

/// How many tokens a prompt and its answer may have together.
struct SequenceRoom {
  int actual = 0;  ///< In the job.
  int wanted = 0;  ///< The model's context, or the one that was asked for.
};

/// What decides an answer beside its record and the options, and is known only once a job is planned.
struct AnsweringJob {
  SequenceRoom room;
  std::string model_digest;  ///< JobPlanned's.
};

/// What a result adds to its record. Each is JSON.
struct BatchAnswer {
  std::string response;
  std::string responses;  ///< Empty for a single sequence.
  std::string sequences;
  std::string model_digest;  ///< Empty if it is not known.
};

/// `sequences` are in order, and were asked for with `options`.
BatchAnswer to_batch_answer(const std::vector<SequenceFinished>& sequences, const GenerationOptions& options,
                            const AnsweringJob& job);

/// `settings` is a JSON object.
std::string format_result(const BatchRecord& record, const BatchAnswer& answer, const std::string& settings);

/// Whether an answer ended for lack of tokens.
struct Truncation {
  bool truncated = false;
  std::optional<int> lowered_room;  ///< If a lowered context cut it, the length at which it did.
};

struct StoredResult {
  BatchAnswer answer;
  std::vector<JsonField> fields;  ///< The record's, with those that were displaced.
  std::string settings;
  std::string prompt_digest;
  std::string input_digest;
  Truncation truncation;
};

/// Nothing for a file that is absent, damaged or another program's. One that cannot be read, or is in a newer format,
/// is bad input.
std::optional<StoredResult> read_result(const std::filesystem::path& file);

std::string format_failure(const BatchRecord& record, const std::string& message);

/// Whether a batch wrote it.
bool is_failure_record(const std::filesystem::path& file);

}  // namespace lockstep
