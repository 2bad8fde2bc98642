#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <unordered_map>

#include "engine/os/unique_fd.h"
#include "engine/serving/batch/result_store.h"

namespace lockstep {

/// A JSON Lines file with a line for each record. Results are appended to the journal `FILE.unfinished` as they come,
/// and publishing replaces the file in one step. Lines that lose their place there are appended to `FILE.replaced`.
class ResultLines final : public ResultStore {
 public:
  /// Locks the file, and reads the results of all three. What is made gets at most `permissions`.
  ResultLines(const std::filesystem::path& path, std::filesystem::perms permissions, const BatchLimits& limits);
  ~ResultLines() override;

  std::optional<StoredResult> read(const BatchRecord& record) const override;
  void write(const BatchRecord& record, const std::vector<JsonField>& result, Earlier earlier) override;
  void write_failure(const BatchRecord& record, const std::string& message) override;
  void remove_failure(const RecordPosition& position) override { failures_.erase(position); }
  void publish(const std::map<RecordPosition, std::string>& ids) override;
  std::filesystem::path failure_place() const override { return path_; }
  int64_t replaced() const override { return replaced_; }

 private:
  struct Line {
    std::string text;
    bool is_set_aside = false;  ///< `FILE.replaced` has it.
  };

  std::filesystem::path journal_path() const { return path_.string() + ".unfinished"; }
  std::filesystem::path replaced_path() const { return path_.string() + ".replaced"; }
  UniqueFd open_for_appending(const std::filesystem::path& file) const;
  void lock();
  void remove_journal_if_empty() const;
  std::string read_whole_lines(const std::filesystem::path& file) const;
  void load(std::string_view text, bool is_set_aside);
  void store(const std::string& id, Line line, Earlier earlier);
  void retire(Line& line);

  std::filesystem::path path_;
  std::filesystem::perms permissions_;
  int64_t max_bytes_;
  UniqueFd journal_;
  std::unordered_map<std::string, Line> results_;  ///< By id.
  std::map<RecordPosition, std::string> failures_;
  std::string retired_;  ///< Lines for `FILE.replaced`. Until they are there, the file or the journal has them.
  int64_t replaced_ = 0;
};

/// Whether a batch's output is such a file, and not a folder.
bool is_result_lines_path(const std::filesystem::path& output);

}  // namespace lockstep
