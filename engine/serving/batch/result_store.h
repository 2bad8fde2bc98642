#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/batch_result.h"

namespace lockstep {

/// Where one batch keeps its results and the latest run's failures. It is locked against other batches, a result is
/// stored whole or not at all, and nothing that was there before is destroyed.
class ResultStore {
 public:
  /// What becomes of the result that has the id already.
  enum class Earlier : uint8_t {
    Keep,        ///< It is set aside.
    Superseded,  ///< The new one says all that it does.
  };

  virtual ~ResultStore() = default;

  /// The result under the record's id. Bad input if its place is taken by what must not be moved.
  virtual std::optional<StoredResult> read(const BatchRecord& record) const = 0;
  virtual void write(const BatchRecord& record, const std::vector<JsonField>& result, Earlier earlier) = 0;

  virtual void write_failure(const BatchRecord& record, const std::string& message) = 0;
  virtual void remove_failure(const RecordPosition& position) = 0;

  /// Brings the output into the order of the input, whose usable records have these ids.
  virtual void publish(const std::map<RecordPosition, std::string>& ids) = 0;

  /// Where a user finds the failures.
  virtual std::filesystem::path failure_place() const = 0;

  /// How many results or other things have been set aside.
  virtual int64_t replaced() const = 0;
};

}  // namespace lockstep
