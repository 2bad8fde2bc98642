#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/provenance.h"
#include "engine/serving/openai/openai_call.h"

/// Reads a batch's results, the lines of `generate --json` and saved calls, to make them again.
namespace lockstep {

struct RecordedSequence {
  int length = 0;
  bool stopped = false;  ///< By an EOS token or a stop string.
  std::string logits_digest;
  std::optional<std::string> text;
  std::optional<std::vector<TokenId>> tokens;
  std::optional<std::vector<double>> logprobs;
  std::optional<std::vector<double>> prompt_logprobs;  ///< From the second token on.
};

struct RecordedAnswer {
  std::filesystem::path file;
  std::string place;  ///< "line 3", or nothing for the whole file.
  std::optional<std::string> id;
  Provenance provenance;
  Request request;  ///< What makes it again.
  int prompt_length = 0;
  std::optional<std::vector<TokenId>> prompt_tokens;
  int first_sequence = 0;  ///< The number of `sequences[0]` in its request.
  std::vector<RecordedSequence> sequences;

  /// For a call or a line of an OpenAI batch, whose "choices" stand for the texts.
  struct OpenAiLine {
    OpenAiCall call;
    std::string choices;
  };
  std::optional<OpenAiLine> openai;

  /// `results.jsonl, line 3 (id "sky")`.
  std::string origin() const;
};

struct RecordedAnswers {
  std::vector<RecordedAnswer> answers;
  int64_t skipped = 0;  ///< Lines that tell of a failure.
  JobOptions job;       ///< The options that decided their bits. Only a batch names its model and adapter.
};

/// `path` is a file, or a batch's output folder. It is bad input if it has no answer, anything that is neither answer
/// nor failure, or answers that one job cannot make.
RecordedAnswers read_recorded_answers(const std::filesystem::path& path);

/// Fills in the options that the user has left open. The model and its adapter are never taken from a file, which may
/// be a stranger's.
void adopt_recorded_options(JobOptions& job, const RecordedAnswers& recorded);

}  // namespace lockstep
