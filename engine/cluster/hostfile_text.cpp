#include "engine/cluster/hostfile_text.h"

#include <algorithm>

#include <utf8proc.h>

#include "engine/cluster/words.h"
#include "engine/text/utf8.h"

namespace lockstep {
namespace {

// Removes the first character. A byte that starts no UTF-8 sequence counts as Latin-1.
char32_t take_character(std::string_view& text) {
  const utf8::Character character = utf8::first(text);
  const bool is_valid = character.form == utf8::Form::Valid;
  const char32_t code = is_valid ? character.code : static_cast<uint8_t>(text.front());
  text.remove_prefix(is_valid ? character.bytes : 1);
  return code;
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t at) {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    int32_t code = unit(at);
    if ((code & 0xFC00) == 0xD800 && at + 3 < bytes.size() && (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    text += utf8::encode(code);
  }
  return text;
}

// Text pasted from a page or a chat brings no-break spaces, curly quotes and invisible marks.
std::string with_plain_blanks(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const char32_t code = take_character(text);
    const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
    if (code == '\n' || code == '\r') {
      if (code == '\r' && text.starts_with('\n')) text.remove_prefix(1);
      plain += '\n';
    } else if (category == UTF8PROC_CATEGORY_ZS || code == '\t' || code == '\f' || code == '\x1A') {
      plain += ' ';
    } else if (code == U'“' || code == U'”' || code == U'„') {
      plain += '"';
    } else if (code == U'‘' || code == U'’') {
      plain += '\'';
    } else if (category != UTF8PROC_CATEGORY_CF) {
      plain += utf8::encode(category == UTF8PROC_CATEGORY_CC ? U'\uFFFD' : code);
    }
  }
  return plain;
}

// A block comment leaves its line ends, so that line numbers hold. One that is never closed is left for the parser.
std::string without_comments(std::string_view text) {
  const size_t last_close = text.rfind("*/");
  std::string kept;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    const bool after_colon = at > 0 && text[at - 1] == ':';
    const bool starts_word = at > 0 && (text[at - 1] == ' ' || text[at - 1] == ',');
    if (const size_t length = starts_word ? text_setting_length(rest) : 0) {
      kept += rest.substr(0, length);
      at += length;
    } else if (rest.starts_with('#') || (rest.starts_with("//") && !after_colon)) {
      at = text.find('\n', at);
    } else if (rest.starts_with("/*") && last_close != std::string_view::npos && last_close >= at + 2) {
      const std::string_view comment = rest.substr(0, rest.find("*/", 2) + 2);
      kept.append(" ").append(std::ranges::count(comment, '\n'), '\n');
      at += comment.size();
    } else {
      kept += text[at++];
    }
  }
  return kept;
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  std::string text;
  if (bytes.starts_with("\xFE\xFF") || (bytes.size() > 1 && bytes[0] == '\0')) {
    text = from_utf16(bytes, true);
  } else if (bytes.starts_with("\xFF\xFE") || (bytes.size() > 1 && bytes[1] == '\0')) {
    text = from_utf16(bytes, false);
  } else {
    while (!bytes.empty()) text += utf8::encode(take_character(bytes));
  }
  std::string_view rest = text;
  return !rest.empty() && take_character(rest) == U'\uFEFF' ? std::string(rest) : text;
}

size_t text_setting_length(std::string_view text) {
  const size_t key_end = text.find_first_of(" ,=\n");
  const std::string key = ascii_lowercase(text.substr(0, key_end));
  if (key != "model" && key != "env" && key != "wrapper") return 0;
  const size_t equals = text.find_first_not_of(' ', key_end);
  if (equals == std::string_view::npos || text[equals] != '=') return 0;
  size_t end = std::min(text.find_first_not_of(' ', equals + 1), text.size());
  if (end > equals + 1 && text.substr(end).starts_with('#')) return equals + 1;
  for (char quote = 0; end < text.size() && text[end] != '\n' && (quote != 0 || text[end] != ' '); ++end) {
    quote = quote_after(quote, text[end]);
  }
  return end;
}

std::string significant_text(std::string_view text) { return without_comments(with_plain_blanks(decode_text(text))); }

}  // namespace lockstep
