#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/unique_fd.h"
#include "engine/runtime/request.h"
#include "engine/serving/batch_input.h"

namespace lockstep {

/// Of results and failure records. Keys may be added without raising it.
inline constexpr int kBatchFormat = 1;

/// A batch's output folder: `<id>.json` for each result, and `errors/` for the latest run's failures. The results are
/// the only record of progress, and each appears in one step, so a batch may be killed at any moment.
class BatchOutput {
 public:
  enum class Standing : uint8_t {
    Current,
    FieldsChanged,  ///< The answer holds, but other fields of the input have changed.
    Unanswered,     ///< No result, a damaged one, or one for another prompt or other settings.
  };

  /// Creates and locks the folder, and clears away what an earlier run left unfinished. `settings` is a JSON object.
  BatchOutput(std::filesystem::path folder, std::string settings);

  /// Bad input if the result's place is taken by what must not be overwritten.
  Standing standing(const BatchRecord& record) const;

  /// `sequences` are in order.
  void write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences) const;

  /// Gives the stored answer the record's fields. Returns false if there is no longer one.
  bool refresh_result(const BatchRecord& record) const;

  /// Returns the file that it wrote.
  std::filesystem::path write_failure(const BatchRecord& record, const std::string& message) const;
  void remove_failure(const std::filesystem::path& file) const;

  std::filesystem::path failure_folder() const { return folder_ / "errors"; }

 private:
  /// What a result adds to its input. Each is JSON.
  struct Answer {
    std::string response;
    std::string responses;  ///< Empty for a single sequence.
    std::string sequences;
    std::string input_digest;
  };

  std::filesystem::path result_file(const BatchRecord& record) const { return folder_ / (record.id + ".json"); }
  std::optional<Answer> read_answer(const BatchRecord& record) const;
  void write_answer(const BatchRecord& record, const Answer& answer) const;

  std::filesystem::path folder_;
  std::string settings_;
  UniqueFd lock_;
};

}  // namespace lockstep
