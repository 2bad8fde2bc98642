#include "engine/inference/text/response/response_parser.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"

namespace lockstep::response {
namespace {

/// A pattern sees this much from the place where it starts, which bounds both the text that is held back and the work.
constexpr size_t kMaxDelimiterBytes = 512;
constexpr int64_t kStepsPerByte = 8192;

bool is_blank(char32_t code) { return code == ' ' || (code >= '\t' && code <= '\r'); }

}  // namespace

ResponseParser::ResponseParser(const ParserSetup& setup) : setup_(setup) {
  for (const Field& field : setup.description->fields()) {
    if (!field.open) outer_field_ = &field;
  }
  parts_ = push(MarkedView(setup.begun_answer));
}

AnswerParts ResponseParser::push(MarkedView text) {
  text_.append(text);
  steps_ += kStepsPerByte * static_cast<int64_t>(text.size());
  scan(/*has_ended=*/false);
  return std::exchange(parts_, {});
}

AnswerParts ResponseParser::finish(std::string_view eos, bool is_cut_short) {
  text_end_ = text_.size();
  text_.append(eos, /*marked=*/true);
  steps_ += kStepsPerByte * static_cast<int64_t>(eos.size());
  scan(/*has_ended=*/true);
  if (region_) close_region({.begin = text_end_, .end = text_.size()}, !is_cut_short);
  if (!held_space_.empty()) {
    append(parts_, {outer_field_ != nullptr ? outer_field_->kind : AnswerPart::Kind::Content, held_space_});
  }
  return std::exchange(parts_, {});
}

// A delimiter is crossed only when it starts the window, so what a pattern sees never depends on the pieces.
void ResponseParser::scan(bool has_ended) {
  const std::string_view text = text_.bytes();
  while (position_ < text.size()) {
    const size_t window_end = character_start(text, position_ + kMaxDelimiterBytes);
    std::optional<Delimiter> next = find_delimiter(text.substr(0, window_end), !has_ended || window_end < text.size());
    if (!next || next->match.begin > position_) {
      pass_text(next ? next->match.begin : window_end);
    } else if (!next->match.is_partial) {
      cross(std::move(*next));
    } else if (text.size() - position_ >= kMaxDelimiterBytes) {
      pass_character();
    } else {
      return;
    }
  }
}

/// The first. Of those at one place: one that is undecided, then the longest, and then one that opens.
std::optional<ResponseParser::Delimiter> ResponseParser::find_delimiter(std::string_view window, bool text_continues) {
  const auto rank = [](const Delimiter& delimiter) {
    return std::tuple(delimiter.match.begin, !delimiter.match.is_partial, ~delimiter.match.end, !delimiter.opens);
  };
  std::optional<Delimiter> first;
  const auto seek = [&](const Field& field, bool opens) {
    const std::optional<Regex>& pattern = opens ? field.open : field.close;
    if (!pattern || has_given_up_) return;
    std::optional<Regex::Match> match = pattern->search(window, position_, text_continues, steps_);
    if (!match) return;
    Delimiter found{&field, opens, std::move(*match)};
    if (!first || rank(found) < rank(*first)) first = std::move(found);
  };
  try {
    if (region_) {
      seek(*region_->field, /*opens=*/false);
      return first;
    }
    for (const Field& field : setup_.description->fields()) {
      if (field.kind != AnswerPart::Kind::ToolCall || !setup_.tools.empty()) seek(field, field.open.has_value());
    }
    return first;
  } catch (const Error&) {
    has_given_up_ = true;
    return std::nullopt;
  }
}

void ResponseParser::cross(Delimiter delimiter) {
  if (delimiter.opens) {
    if (delimiter.field->kind != AnswerPart::Kind::ToolCall) drop_space();
    position_ = delimiter.match.end;
    region_ = Region{delimiter.field, std::move(delimiter.match)};
    return;
  }
  // An argument may quote the closing tag. A special token is never part of one.
  if (region_ && region_->in_string && !text_.view().is_marked(position_)) return pass_character();
  const size_t begin = region_ ? region_->opening.begin : position_;
  position_ = delimiter.match.end;
  region_ ? close_region(std::move(delimiter.match), /*is_whole=*/true) : drop_space();
  if (position_ == begin) pass_character();  // Empty delimiters would match here for ever.
}

void ResponseParser::close_region(Regex::Match closing, bool is_whole) {
  static const Field kPlainContent;
  Region region = std::exchange(region_, std::nullopt).value();
  closing.groups.merge(region.opening.groups);
  region.opening.groups = std::move(closing.groups);
  if (region.field->kind != AnswerPart::Kind::ToolCall || (is_whole && add_calls(region, closing.begin))) {
    return drop_space();
  }
  add_text(kPlainContent, region.opening.begin, closing.end);
}

bool ResponseParser::add_calls(const Region& region, size_t body_end) {
  const size_t body_begin = std::min(region.opening.end, body_end);
  const std::string_view body = std::string_view(text_.bytes()).substr(body_begin, body_end - body_begin);
  try {
    for (const AnswerPart& call : region.field->read_calls(body, region.opening.groups, setup_.tools, steps_)) {
      if (returned_kinds_.insert(call.kind).second || setup_.parallel_calls) parts_.push_back(call);
    }
    return true;
  } catch (const Error&) {
    return false;
  }
}

void ResponseParser::pass_text(size_t end) {
  const size_t begin = std::exchange(position_, end);
  const Field* field = region_ ? region_->field : outer_field_;
  if (field != nullptr && field->kind != AnswerPart::Kind::ToolCall) return add_text(*field, begin, end);
  if (!region_ || !field->is_plain_json) return;
  for (const char byte : std::string_view(text_.bytes()).substr(begin, end - begin)) {
    if (std::exchange(region_->after_backslash, false)) continue;
    region_->after_backslash = region_->in_string && byte == '\\';
    if (byte == '"') region_->in_string = !region_->in_string;
  }
}

void ResponseParser::pass_character() {
  pass_text(position_ + utf8::first(std::string_view(text_.bytes()).substr(position_)).bytes);
}

/// White space is held back until text follows it, since it is dropped beside a delimiter.
void ResponseParser::add_text(const Field& field, size_t begin, size_t end) {
  std::string visible;
  for (size_t at = std::max(begin, setup_.begun_answer.size()); at < std::min(end, text_end_); ++at) {
    if (!text_.view().is_marked(at)) visible += text_.bytes()[at];
  }
  const std::string_view text = field.strips && follows_delimiter_ ? utf8::trim_start(visible, is_blank) : visible;
  const std::string_view solid = field.strips ? utf8::trim_end(text, is_blank) : text;
  if (!solid.empty()) {
    const bool resumes = !returned_kinds_.insert(field.kind).second && follows_delimiter_;
    append(parts_, {field.kind, (resumes ? field.join : std::exchange(held_space_, {})) + std::string(solid)});
    follows_delimiter_ = false;
  }
  held_space_ += text.substr(solid.size());
}

void ResponseParser::drop_space() {
  held_space_.clear();
  follows_delimiter_ = true;
}

}  // namespace lockstep::response
