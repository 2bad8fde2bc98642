#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

#include "engine/os/unique_fd.h"
#include "engine/serving/batch/result_store.h"

namespace lockstep {

/// A folder with a file for each result, `errors/` for the failures, and `replaced/` for what was in their way.
class ResultFolder final : public ResultStore {
 public:
  /// Creates and locks it, and clears away an earlier run's failure records and what it left half written. Folders that
  /// are made, now or later, get at most `permissions`.
  ResultFolder(std::filesystem::path path, std::filesystem::perms permissions);

  std::optional<StoredResult> read(const BatchRecord& record) const override;
  void write(const BatchRecord& record, const std::vector<JsonField>& result, Earlier earlier) override;
  void write_failure(const BatchRecord& record, const std::string& message) override;
  void remove_failure(const RecordPosition& position) override;
  void publish(const std::map<RecordPosition, std::string>& /*ids*/) override {}  // A folder has no order.
  std::filesystem::path failure_place() const override { return path_ / "errors"; }
  int64_t replaced() const override { return replaced_; }

 private:
  std::filesystem::path failure_file(const RecordPosition& position) const;
  void make_folder(const std::filesystem::path& folder, std::string_view content) const;
  void move_to_replaced(const std::filesystem::path& file);
  void write_file(const std::filesystem::path& file, std::string_view content, std::filesystem::perms permissions,
                  Earlier earlier);

  std::filesystem::path path_;
  std::filesystem::perms permissions_;
  UniqueFd lock_;
  int64_t replaced_ = 0;
};

/// "ID.json". An id that is no safe file name is made one, and its digest is added to tell it from others.
std::string result_file_name(const std::string& id);

}  // namespace lockstep
