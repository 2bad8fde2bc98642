#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/batch_folder.h"
#include "engine/serving/batch/batch_options.h"
#include "engine/serving/batch/batch_permissions.h"
#include "engine/serving/batch/batch_result.h"
#include "engine/serving/batch/model_stamp.h"

namespace lockstep {

/// What a batch writes: `<id>.json` for each result, `errors/` for the latest run's failures, and `replaced/` for what
/// was in their way. The results are the only record of progress, so a batch may be killed at any moment.
class BatchOutput {
 public:
  enum class Standing : uint8_t {
    Current,
    FieldsChanged,  ///< The answer holds, but other fields of the input have changed.
    Unanswered,     ///< No result, a damaged one, or one for another prompt or other settings.
  };

  struct Found {
    Standing standing = Standing::Unanswered;
    Truncation truncation;
    std::string model_digest;  ///< As JSON. Empty if the result has none, or the model is known to be the same.

    bool depends_on_job() const { return truncation.lowered_room || !model_digest.empty(); }

    /// Whether that job has the same model, and would cut the answer as early.
    bool holds_for(const AnsweringJob& job) const;
  };

  /// Creates and locks the folder, and clears away an earlier run's failure records. `options` must outlive this.
  BatchOutput(const BatchOptions& options, const BatchListing& input);

  /// The most that a file made from that input file may have.
  std::filesystem::perms permissions_for(const std::filesystem::path& input) const { return limit_.of(input); }

  /// Bad input if the result's place is taken by what must not be moved.
  Found find_result(const BatchRecord& record) const;

  /// `sequences` are in order.
  void write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences, const AnsweringJob& job);

  /// Gives the stored answer the record's fields. Returns false if there is no longer one.
  bool refresh_result(const BatchRecord& record);

  std::filesystem::path failure_file(const BatchRecord& record) const;
  void write_failure(const BatchRecord& record, const std::string& message);
  void remove_failure(const std::filesystem::path& file) const;

  std::filesystem::path failure_folder() const { return folder_.failure_folder(); }
  int64_t replaced() const { return folder_.replaced(); }

 private:
  std::filesystem::path result_file(const BatchRecord& record) const { return folder_.path() / (record.id + ".json"); }
  std::string settings_of(const BatchRecord& record) const;
  std::optional<StoredResult> read_answer(const BatchRecord& record) const;

  const BatchOptions& options_;
  std::optional<ModelStamp> stamp_;  ///< If the model is a folder on this computer.
  PermissionLimit limit_;
  BatchFolder folder_;
};

}  // namespace lockstep
