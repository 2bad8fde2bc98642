#include "engine/inference/checkpoint/zip_archive.h"

#include <algorithm>

#include "engine/base/excerpt.h"
#include "engine/base/units.h"

namespace lockstep {
namespace {

constexpr std::string_view kEntryStart = "PK\x01\x02";
constexpr std::string_view kEndStart = "PK\x05\x06";
constexpr std::string_view kEnd64Start = "PK\x06\x06";
constexpr std::string_view kLocatorStart = "PK\x06\x07";
constexpr int64_t kMemberHeaderBytes = 30;
constexpr int64_t kEndBytes = 22;
constexpr int64_t kEnd64Bytes = 56;
constexpr int64_t kLocatorBytes = 20;
constexpr int64_t kMaxCommentBytes = 0xFFFF;
constexpr int64_t kMaxDirectoryBytes = int64_t{32} << 20;
constexpr int64_t kSeeZip64 = 0xFFFFFFFF;  // In place of a number that needs more bits.
constexpr int64_t kZip64Extension = 1;

/// Takes the fields of a record in order.
class Fields {
 public:
  Fields(const BinaryFile& file, std::string_view bytes) : file_(file), rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::string_view take(int64_t bytes) {
    if (bytes > std::ssize(rest_)) throw file_.damaged("a record of its ZIP directory is cut short");
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(bytes);
    return taken;
  }

  int64_t number(int bytes) {
    uint64_t value = 0;
    take(bytes).copy(reinterpret_cast<char*>(&value), bytes);
    if (value > kMaxFileOffset) throw file_.damaged("its ZIP directory holds an impossible size");
    return static_cast<int64_t>(value);
  }

  void expect(std::string_view signature) {
    if (take(std::ssize(signature)) != signature) throw file_.damaged("its ZIP directory points at something else");
  }

 private:
  const BinaryFile& file_;
  std::string_view rest_;
};

FileSpan read_directory_span(const BinaryFile& file, FileSpan record, std::string_view signature, int64_t skipped_bytes,
                             int number_bytes) {
  const std::string bytes = file.read(record);
  Fields fields(file, bytes);
  fields.expect(signature);
  fields.take(skipped_bytes);
  const int64_t directory_bytes = fields.number(number_bytes);
  return {fields.number(number_bytes), directory_bytes};
}

FileSpan find_directory(const BinaryFile& file) {
  const int64_t tail_start = std::max<int64_t>(0, file.size_bytes() - kEndBytes - kMaxCommentBytes);
  const size_t found = file.read({tail_start, file.size_bytes() - tail_start}).rfind(kEndStart);
  if (found == std::string::npos) {
    throw bad_input("{} is incomplete: the directory at its end is missing. Download or copy it again.",
                    file.path().string());
  }
  const int64_t end = tail_start + static_cast<int64_t>(found);
  const FileSpan directory = read_directory_span(file, {end, kEndBytes}, kEndStart, 8, 4);
  const std::string locator = end < kLocatorBytes ? "" : file.read({end - kLocatorBytes, kLocatorBytes});
  if (!locator.starts_with(kLocatorStart)) return directory;
  Fields fields(file, locator);
  fields.take(8);  // The signature and a disk number.
  return read_directory_span(file, {fields.number(8), kEnd64Bytes}, kEnd64Start, 36, 8);
}

struct ZipEntry {
  std::string name;
  int64_t bytes = 0;
  int64_t stored_bytes = 0;
  int64_t header_offset = 0;
};

void read_wide_numbers(const BinaryFile& file, std::string_view extensions, ZipEntry& entry) {
  for (Fields list(file, extensions); !list.empty();) {
    const int64_t kind = list.number(2);
    Fields extension(file, list.take(list.number(2)));
    if (kind != kZip64Extension) continue;
    for (int64_t* number : {&entry.bytes, &entry.stored_bytes, &entry.header_offset}) {
      if (*number == kSeeZip64) *number = extension.number(8);
    }
  }
}

ZipEntry read_zip_entry(const BinaryFile& file, Fields& directory) {
  ZipEntry entry;
  directory.expect(kEntryStart);
  directory.take(4);  // Versions.
  const bool encrypted = (directory.number(2) & 1) != 0;
  const bool compressed = directory.number(2) != 0;
  directory.take(8);  // Time and checksum.
  entry.stored_bytes = directory.number(4);
  entry.bytes = directory.number(4);
  const int64_t name_bytes = directory.number(2);
  const int64_t extension_bytes = directory.number(2);
  const int64_t comment_bytes = directory.number(2);
  directory.take(8);  // Disk and attributes.
  entry.header_offset = directory.number(4);
  entry.name = directory.take(name_bytes);
  read_wide_numbers(file, directory.take(extension_bytes), entry);
  directory.take(comment_bytes);
  if (compressed || encrypted || entry.bytes != entry.stored_bytes) {
    throw bad_input("{} holds {} compressed or encrypted. Load it in PyTorch and save it again.", file.path().string(),
                    excerpt(entry.name));
  }
  return entry;
}

/// A member's own header has a length of its own, since torch pads it to align the data.
FileSpan find_member(const BinaryFile& file, const ZipEntry& entry) {
  const std::string header = file.read({entry.header_offset, kMemberHeaderBytes + std::ssize(entry.name)});
  Fields fields(file, header);
  fields.expect(kZipMemberStart);
  fields.take(22);
  const int64_t name_bytes = fields.number(2);
  const int64_t extension_bytes = fields.number(2);
  if (fields.take(name_bytes) != entry.name) throw file.damaged(entry.name + " is not where its directory says");
  return {entry.header_offset + std::ssize(header) + extension_bytes, entry.bytes};
}

}  // namespace

std::map<std::string, FileSpan> list_zip_members(const BinaryFile& file) {
  const FileSpan directory = find_directory(file);
  if (directory.bytes > kMaxDirectoryBytes) {
    throw file.damaged("its ZIP directory is impossibly long: the limit is " + format_bytes(kMaxDirectoryBytes));
  }
  const std::string entries = file.read(directory);
  std::map<std::string, FileSpan> members;
  for (Fields fields(file, entries); !fields.empty();) {
    const ZipEntry entry = read_zip_entry(file, fields);
    const FileSpan member = find_member(file, entry);
    if (member.end() > directory.offset) throw file.damaged(entry.name + " runs into the ZIP directory");
    if (!members.emplace(entry.name, member).second) throw file.damaged("it holds " + entry.name + " twice");
  }
  return members;
}

}  // namespace lockstep
