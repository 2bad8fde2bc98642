#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/serving/batch/batch_input.h"
#include "engine/serving/batch/provenance.h"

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
  Provenance provenance;
};

/// What a result adds to its record. Each is JSON.
struct BatchAnswer {
  std::string response;
  std::string responses;  ///< Empty for a single sequence.
  std::string sequences;

  /// The other keys of "lockstep", which tell how it was made. Results of Lockstep 0.1.0 have none.
  std::vector<JsonField> origin;
};

/// The keys "model_digest", "build", "device" and "dtype", as far as they are known.
std::vector<JsonField> provenance_fields(const Provenance& provenance);

/// Reads them from an object. One that is missing stays empty.
Provenance read_provenance(const std::vector<JsonField>& fields);

/// `sequences` are in order.
BatchAnswer to_batch_answer(const BatchRecord& record, const BatchOptions& options,
                            const std::vector<SequenceFinished>& sequences, const AnsweringJob& job);

/// `settings` is a JSON object.
std::vector<JsonField> result_fields(const BatchRecord& record, const BatchAnswer& answer, const std::string& settings);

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
  std::optional<std::string> id;
};

/// Nothing for the fields of a damaged result or of anything else. One in a newer format is bad input that names
/// `file`.
std::optional<StoredResult> to_stored_result(std::vector<JsonField> fields, const std::filesystem::path& file);

/// For a file of its own.
std::string format_failure(const BatchRecord& record, const std::string& message);

/// Whether a batch wrote it.
bool is_failure_record(const std::filesystem::path& file);

/// For a line among the results: the record's fields, with a null "response" and an "error" as OpenAI's.
std::string format_failure_line(const BatchRecord& record, const std::string& message);

/// Whether a batch wrote it.
bool is_failure_line(std::vector<JsonField> fields);

}  // namespace lockstep
