#include "engine/serving/input_text.h"

#include <memory>

#include <iconv.h>

#include "engine/base/error.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

using namespace std::string_view_literals;

auto open_converter(const std::string& encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw bad_input("The encoding '{}' is not known. `iconv --list` shows those that are.", encoding);
  }
  return std::unique_ptr<void, int (*)(iconv_t)>(converter, ::iconv_close);
}

std::string convert(std::string bytes, const std::string& encoding) {
  constexpr size_t kChunkBytes = size_t{64} << 10;
  const auto converter = open_converter(encoding);
  std::string text;
  char* unread = bytes.data();
  for (size_t left = bytes.size(); left > 0;) {
    text.resize(text.size() + kChunkBytes);
    size_t room = kChunkBytes;
    char* unwritten = text.data() + text.size() - room;
    const int cause =
        ::iconv(converter.get(), &unread, &left, &unwritten, &room) == static_cast<size_t>(-1) ? errno : 0;
    text.resize(text.size() - room);
    if (cause == EINVAL) break;
    if (cause == EILSEQ) {
      throw bad_input("It is not valid {} at byte {}. Save it as UTF-8, or name its encoding with --encoding.",
                      encoding, bytes.size() - left);
    }
  }
  return text;
}

/// JSON starts with an ASCII character, so without a mark the zeros around that one tell.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.size() < 4) return nullptr;
  if (bytes.starts_with("\0\0"sv)) return "UTF-32BE";
  if (bytes.substr(2).starts_with("\0\0"sv)) return "UTF-32LE";
  if (bytes.starts_with("\xFE\xFF") || bytes[0] == '\0') return "UTF-16BE";
  if (bytes.starts_with("\xFF\xFE") || bytes[1] == '\0') return "UTF-16LE";
  return nullptr;
}

/// Western text has its accents and signs scattered among ASCII letters. Other scripts have long runs of high bytes, or
/// bytes that are rare in Windows-1252, and damaged UTF-8 still has whole characters.
bool looks_western(std::string_view bytes) {
  constexpr int kLongestRun = 3;
  constexpr std::string_view kRareBytes = "\x81\x82\x83\x8D\x8F\x90\x9D";
  int run = 0;
  for (size_t at = 0; at < bytes.size(); ++at) {
    run = (bytes[at] & 0x80) != 0 ? run + 1 : 0;
    if (run == 0) continue;
    if (run > kLongestRun || kRareBytes.find(bytes[at]) != std::string_view::npos) return false;
    if (utf8::first(bytes.substr(at)).form != utf8::Form::Invalid) return false;
  }
  return true;
}

}  // namespace

InputText decode_input(std::string bytes, const std::optional<std::string>& encoding) {
  if (const char* wide = wide_encoding(bytes)) return {convert(std::move(bytes), wide)};
  const std::optional<size_t> invalid = utf8::find_invalid(bytes);
  if (!invalid || bytes.starts_with("\xEF\xBB\xBF")) return {std::move(bytes)};
  if (utf8::first(std::string_view(bytes).substr(*invalid)).form == utf8::Form::Unfinished) {
    return {bytes.substr(0, *invalid)};
  }
  if (encoding) return {convert(std::move(bytes), *encoding)};
  if (looks_western(bytes)) return {convert(std::move(bytes), "WINDOWS-1252"), true};
  return {std::move(bytes)};
}

void check_encoding(const std::string& encoding) { open_converter(encoding); }

}  // namespace lockstep
