#include "engine/cluster/hostfile/hostfile_text.h"

#include <algorithm>

#include <utf8proc.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep {
namespace {

// Text pasted from a page or a chat brings no-break spaces, curly quotes and invisible marks.
std::string with_plain_blanks(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const utf8::Character character = utf8::first(text);
    const char32_t code = character.code;
    text.remove_prefix(character.bytes);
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

std::optional<HostfileProblem> encoding_problem_of(std::string_view text) {
  const std::optional<EncodingProblem> problem = find_encoding_problem(text);
  if (!problem) return std::nullopt;
  return HostfileProblem{static_cast<int>(problem->line),
                         fmt::format("It {}. Save the file as UTF-8.", problem->cause)};
}

std::string decode_text(std::string_view bytes, std::string_view source) {
  std::string text;
  try {
    text = to_utf8(std::string(bytes));
  } catch (const Error& error) {
    throw bad_input("{}: {} Save the file as UTF-8.", source, error.what());
  }
  if (const std::optional<HostfileProblem> problem = encoding_problem_of(text)) {
    throw bad_input("{}, line {}: {}", source, problem->line, problem->message);
  }
  return text;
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

std::string significant_text(std::string_view text) { return without_comments(with_plain_blanks(text)); }

}  // namespace lockstep
