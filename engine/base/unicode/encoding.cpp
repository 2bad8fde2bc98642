#include "engine/base/unicode/encoding.h"

#include <array>
#include <memory>
#include <utility>

#include <iconv.h>

#include "engine/base/error.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

/// UTF-32LE's starts like UTF-16LE's, so it comes first.
constexpr auto kWideMarks = std::to_array<std::pair<std::string_view, const char*>>({{{"\xFF\xFE\0\0", 4}, "UTF-32LE"},
                                                                                     {{"\0\0\xFE\xFF", 4}, "UTF-32BE"},
                                                                                     {"\xFF\xFE", "UTF-16LE"},
                                                                                     {"\xFE\xFF", "UTF-16BE"}});

auto open_converter(const std::string& encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw bad_input("The encoding '{}' is not known. `iconv --list` shows those that are.", encoding);
  }
  return std::unique_ptr<void, int (*)(iconv_t)>(converter, ::iconv_close);
}

std::string convert_to_utf8(std::string& bytes, const std::string& encoding) {
  constexpr size_t kChunkBytes = size_t{64} << 10;
  const auto converter = open_converter(encoding);
  std::string text;
  size_t left = bytes.size();
  const auto convert_chunk = [&](char** input) {
    text.resize(text.size() + kChunkBytes);
    size_t room = kChunkBytes;
    char* output = text.data() + text.size() - room;
    const int cause = ::iconv(converter.get(), input, &left, &output, &room) == static_cast<size_t>(-1) ? errno : 0;
    text.resize(text.size() - room);
    if (cause == EILSEQ) throw bad_input("It is not valid {} at byte {}.", encoding, bytes.size() - left);
    return cause;
  };
  char* unread = bytes.data();
  while (convert_chunk(&unread) == E2BIG) {
  }
  convert_chunk(nullptr);  // Some converters hold back a letter, in case an accent follows.
  return text;
}

/// Lines end in LF, CR LF or CR.
int64_t line_of_byte(std::string_view text, size_t offset) {
  int64_t line = 1;
  for (size_t at = 0; at < offset; ++at) {
    if (text[at] == '\n' || (text[at] == '\r' && text[at + 1] != '\n')) ++line;
  }
  return line;
}

}  // namespace

std::string to_utf8(std::string bytes, const std::optional<std::string>& encoding) {
  std::optional<std::string> source = bytes.starts_with(kUtf8Mark) ? std::nullopt : encoding;
  for (const auto& [mark, name] : kWideMarks) {
    if (!bytes.starts_with(mark)) continue;
    source = name;
    break;
  }
  std::string text = source ? convert_to_utf8(bytes, *source) : std::move(bytes);
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  return text;
}

void check_encoding(const std::string& encoding) { open_converter(encoding); }

std::optional<EncodingProblem> find_encoding_problem(std::string_view text) {
  if (const size_t null = text.find('\0'); null != std::string_view::npos) {
    return EncodingProblem{line_of_byte(text, null), "holds a null byte, as UTF-16 without a byte-order mark does"};
  }
  if (const std::optional<size_t> invalid = utf8::find_invalid(text)) {
    return EncodingProblem{line_of_byte(text, *invalid), "is not UTF-8"};
  }
  return std::nullopt;
}

}  // namespace lockstep
