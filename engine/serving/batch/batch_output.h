#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/batch_options.h"
#include "engine/serving/batch/batch_permissions.h"
#include "engine/serving/batch/batch_result.h"
#include "engine/serving/batch/model_stamp.h"
#include "engine/serving/batch/result_store.h"

namespace lockstep {

/// A batch's results, and whether they still answer its records. They are the only record of progress, so a batch may
/// be killed at any moment.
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
    std::string model_digest;  ///< Empty if the result has none, or the model is known to be the same.

    bool depends_on_job() const { return truncation.lowered_room || !model_digest.empty(); }

    /// Whether that job has the same model, and would cut the answer as early.
    bool holds_for(const AnsweringJob& job) const;
  };

  /// Opens the store that the options name. They must outlive this.
  BatchOutput(const BatchOptions& options, const BatchListing& input, const BatchLimits& limits = {});

  /// The most that a file made from that input file may have.
  std::filesystem::perms permissions_for(const std::filesystem::path& input) const { return limit_.of(input); }

  /// Bad input if the result's place is taken by what must not be moved.
  Found find_result(const BatchRecord& record) const;

  /// `sequences` are in order.
  void write_result(const BatchRecord& record, const std::vector<SequenceFinished>& sequences, const AnsweringJob& job);

  /// Gives the stored answer the record's fields. Returns false if there is no longer one.
  bool refresh_result(const BatchRecord& record);

  ResultStore& store() const { return *store_; }

 private:
  std::string settings_of(const BatchRecord& record) const;
  std::optional<StoredResult> read_answer(const BatchRecord& record) const;

  const BatchOptions& options_;
  std::optional<ModelStamp> stamp_;  ///< If the model is a folder on this computer.
  PermissionLimit limit_;
  std::unique_ptr<ResultStore> store_;
};

}  // namespace lockstep
