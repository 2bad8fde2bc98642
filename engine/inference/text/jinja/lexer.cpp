#include "engine/inference/text/jinja/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "engine/base/strings.h"
#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/jinja/characters.h"

namespace lockstep::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
constexpr size_t kMaxWordBytes = 128;

bool is_digit(char32_t code) { return code >= '0' && code <= '9'; }

bool is_word_part(char32_t code) { return code == '_' || (code < 0x80 && std::isalnum(static_cast<int>(code)) != 0); }

/// Jinja reads every kind of line end as "\n", and drops the last.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain = with_lf_endings(source);
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

/// `inside` follows the start of a tag.
bool is_tag_of_one_word(std::string_view inside, std::string_view word) {
  inside = utf8::trim_start(inside, is_python_space);
  if (!inside.starts_with(word)) return false;
  inside = utf8::trim_start(inside.substr(word.size()), is_python_space);
  return inside.starts_with("%}") || inside.starts_with("-%}") || inside.starts_with("+%}");
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {}

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text(next_tag());
      if (!rest_.empty()) read_tag();
    }
    emit(TokenKind::End, "the end of the template");
    return std::move(tokens_);
  }

 private:
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    if (!taken.empty()) at_line_start_ = taken.ends_with('\n');
    return taken;
  }

  bool skip(std::string_view expected) { return rest_.starts_with(expected) && !take(expected.size()).empty(); }

  std::string_view take_while(bool (*wanted)(char32_t)) {
    return take(rest_.size() - utf8::trim_start(rest_, wanted).size());
  }

  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != kNowhere && rest_.substr(at + 1, 1).find_first_of("{%#") == kNowhere) at = rest_.find('{', at + 1);
    return at;
  }

  /// Up to a tag, or the end.
  void read_text(size_t bytes) {
    const bool starts_line = at_line_start_;
    std::string_view text = take(bytes);
    const std::string_view sign = rest_.size() > 2 ? rest_.substr(2, 1) : "";
    if (sign == "-") {
      text = utf8::trim_end(text, is_python_space);
    } else if (!rest_.empty() && !rest_.starts_with("{{") && sign != "+") {
      const std::string_view unindented =
          utf8::trim_end(text, [](char32_t c) { return c != '\n' && is_python_space(c); });
      if (unindented.empty() ? starts_line : unindented.ends_with('\n')) text = unindented;
    }
    if (!text.empty()) emit(TokenKind::Text, text);
  }

  void read_tag() {
    const char kind = take(2).back();
    if (!skip("-")) skip("+");
    if (kind == '#') {
      skip_comment();
      return;
    }
    if (kind == '%' && read_raw_block()) return;
    const int first_line = line_;
    const std::string end = kind == '{' ? "}}" : "%}";
    emit(kind == '{' ? TokenKind::OutputStart : TokenKind::StatementStart, "");
    open_braces_ = 0;
    for (take_while(is_python_space); open_braces_ > 0 || !skip_tag_end(end); take_while(is_python_space)) {
      if (rest_.empty()) throw error_at(first_line, fmt::format("a tag has no closing {}", end));
      read_token();
    }
    tokens_.push_back({TokenKind::TagEnd, end, tokens_.back().line});
  }

  /// After the start of a tag. Returns false if it is not `raw`.
  bool read_raw_block() {
    if (!is_tag_of_one_word(rest_, "raw")) return false;
    const int first_line = line_;
    take(rest_.find("%}") - 1);
    if (take(3).starts_with('-')) take_while(is_python_space);
    for (size_t at = 0; (at = rest_.find("{%", at)) != kNowhere; at += 2) {
      const std::string_view inside = rest_.substr(at + 2);
      if (!is_tag_of_one_word(inside.substr(inside.starts_with('-') || inside.starts_with('+') ? 1 : 0), "endraw")) {
        continue;
      }
      read_text(at);
      take(rest_.find("endraw") + std::string_view("endraw").size());
      take_while(is_python_space);
      return skip_tag_end("%}");
    }
    throw error_at(first_line, "the tag 'endraw' is missing");
  }

  bool skip_tag_end(const std::string& end) {
    if (skip("-" + end)) {
      take_while(is_python_space);
      return true;
    }
    if (!skip(end)) return end != "}}" && skip("+" + end);
    if (end != "}}") skip("\n");
    return true;
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == kNowhere) throw error_at(line_, "a comment has no closing #}");
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    skip_tag_end("#}");
  }

  void read_token() {
    const char32_t first = utf8::first(rest_).code;
    if (first == '\'' || first == '"') {
      emit(TokenKind::String, read_string());
    } else if (is_digit(first)) {
      read_number();
    } else if (is_word_part(first)) {
      emit(TokenKind::Word, take_while(is_word_part));
      if (tokens_.back().text.size() > kMaxWordBytes) throw error_at(line_, "a name is too long");
    } else {
      const bool is_pair = std::ranges::any_of(std::initializer_list<const char*>{"==", "!=", "<=", ">=", "//", "**"},
                                               [&](const char* pair) { return rest_.starts_with(pair); });
      if (first == '{' || first == '}') open_braces_ += first == '{' ? 1 : -1;
      emit(TokenKind::Symbol, take(is_pair ? 2 : utf8::first(rest_).bytes));
    }
  }

  /// Without the underscores that may group them.
  std::string take_digits() {
    std::string digits(take_while(is_digit));
    while (rest_.size() > 1 && is_digit(rest_[1]) && skip("_")) digits += take_while(is_digit);
    return digits;
  }

  void read_number() {
    if (rest_.starts_with('0') && rest_.substr(1, 1).find_first_of("bBoOxX") != kNowhere) {
      emit(TokenKind::Number, take_while(is_word_part));
      return;
    }
    std::string number = take_digits();
    const auto take_part = [&](std::string_view start) {
      if (!rest_.starts_with(start) || rest_.size() == start.size() || !is_digit(rest_[start.size()])) return;
      number += take(start.size());
      number += take_digits();
    };
    const bool is_index = tokens_.back().kind == TokenKind::Symbol && tokens_.back().text == ".";  // As in pairs.0.1
    if (!is_index) {
      for (const char* start : {".", "e", "e-", "e+", "E", "E-", "E+"}) take_part(start);
    }
    emit(TokenKind::Number, number);
  }

  std::string read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.size() < 2) throw error_at(first_line, "a string has no closing quote");
      text += skip("\\") ? read_escape() : std::string(take(1));
    }
    return text;
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "ntr\\'\"abfv";
    constexpr std::string_view kMeanings = "\n\t\r\\'\"\a\b\f\v";
    if (const size_t index = kLetters.find(rest_.front()); index != kNowhere) {
      take(1);
      return {kMeanings[index]};
    }
    if (skip("\n")) return "";
    if (skip("x")) return read_code(2, 16);
    if (skip("u")) return read_code(4, 16);
    if (skip("U")) return read_code(8, 16);
    const size_t octal_digits = std::min({rest_.substr(0, 3).find_first_not_of("01234567"), rest_.size(), size_t{3}});
    return octal_digits > 0 ? read_code(octal_digits, 8) : "\\";
  }

  std::string read_code(size_t digits, int base) {
    const std::string_view text = take(digits);
    uint32_t code = 0;
    if (text.size() != digits || std::from_chars(text.begin(), text.end(), code, base).ptr != text.end()) {
      throw error_at(line_, "a string has a malformed escape");
    }
    return utf8::encode(code);
  }

  std::string_view rest_;
  int line_ = 1;
  bool at_line_start_ = true;
  int open_braces_ = 0;  ///< Inside a dictionary, "}}" does not end the tag.
  std::vector<Token> tokens_;
};

}  // namespace

Error error_at(int line, std::string_view cause) { return bad_input("line {}: {}", line, cause); }

std::vector<Token> tokenize(std::string_view source) { return Lexer(with_plain_line_ends(source)).run(); }

}  // namespace lockstep::jinja
