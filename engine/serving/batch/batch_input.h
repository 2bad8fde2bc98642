#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/batch/batch_options.h"
#include "engine/serving/batch/json_records.h"

namespace lockstep {

/// Sorts in the order of the input.
struct RecordPosition {
  std::filesystem::path file;
  int64_t number = 0;

  auto operator<=>(const RecordPosition&) const = default;
};

/// A prompt of a batch, or what stands where one should.
struct BatchRecord {
  std::filesystem::path file;
  int64_t number = 0;  ///< Within the file, from 1; or 0 if it is the whole file.
  std::string place;   ///< "line 3", "item 3", "row 3" or nothing.
  std::optional<std::string> problem;
  std::string id;  ///< Its own, or else one made from its position.
  std::string prompt_digest;
  std::vector<JsonField> fields;
  std::string digest;  ///< Of the fields.

  /// The most that a file made from it may have.
  std::filesystem::perms permissions = std::filesystem::perms::owner_read | std::filesystem::perms::owner_write;

  RecordPosition position() const { return {file, number}; }

  /// "prompts.jsonl, line 3".
  std::string origin() const { return file.filename().string() + (place.empty() ? "" : ", " + place); }
};

/// A file that cannot be read, or passes a limit, gives one record, with a problem. A record also has one if its own
/// settings cannot be honoured with these options.
std::vector<BatchRecord> read_batch_file(const std::filesystem::path& file, const BatchOptions& options,
                                         const BatchLimits& limits = {});

/// Differs once a file has been written to, replaced, or given other permissions.
using FileStamp = std::array<int64_t, 4>;

FileStamp stamp_of(const std::filesystem::path& file);

struct BatchListing {
  std::map<std::filesystem::path, FileStamp> files;
  std::vector<std::string> skipped;  ///< Visible entries that are no input.
};

/// A file itself, or the JSON files and tables directly in a folder. An input that is not there, or has too many
/// entries, is bad input.
BatchListing list_batch_files(const std::filesystem::path& input, const BatchLimits& limits = {});

/// 16 hexadecimal digits.
std::string text_digest(std::string_view text);

}  // namespace lockstep
