#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "engine/inference/text/marked_text.h"
#include "engine/inference/text/response/response_template.h"

namespace lockstep::response {

/// How the answers to one request are read.
struct ParserSetup {
  const ResponseTemplate* description = nullptr;
  std::string begun_answer;    ///< What the prompt holds of each. No text of it is returned.
  ToolTypes tools;             ///< Without any, the text of a call is content.
  bool parallel_calls = true;  ///< Otherwise calls after the first are dropped.
};

/// Splits an answer into reasoning, content and tool calls as it comes. The parts do not depend on how the text was cut
/// into pieces, and the time is linear in its length.
///
/// Text is returned as soon as it cannot be the start of a delimiter, and a call once it is whole. No answer is
/// refused: what opens as a call and is none comes back as content.
class ResponseParser {
 public:
  /// `setup` must outlive it.
  explicit ResponseParser(const ParserSetup& setup);

  /// Takes whole UTF-8 characters. Special tokens are marked: delimiters see them, and text lacks them.
  AnswerParts push(MarkedView text);

  /// The rest. `eos` is the text of the token that ended the answer, if one did. A call that was cut short is content.
  AnswerParts finish(std::string_view eos, bool is_cut_short);

  bool is_reasoning() const { return region_ && region_->field->kind == AnswerPart::Kind::Reasoning; }

 private:
  struct Delimiter {
    const Field* field;
    bool opens;
    Regex::Match match;
  };

  /// From an opening delimiter on.
  struct Region {
    const Field* field;
    Regex::Match opening;
    bool in_string = false;  ///< Of JSON, at `position_`.
    bool after_backslash = false;
  };

  void scan(bool has_ended);
  std::optional<Delimiter> find_delimiter(std::string_view window, bool text_continues);
  void cross(Delimiter delimiter);
  void close_region(Regex::Match closing, bool is_whole);
  bool add_calls(const Region& region, size_t body_end);

  void pass_text(size_t end);
  void pass_character();
  void add_text(const Field& field, size_t begin, size_t end);
  void drop_space();

  const ParserSetup& setup_;
  const Field* outer_field_ = nullptr;  ///< Takes the text outside regions. Without one, that is dropped.
  MarkedText text_;                     ///< All so far, from the begun answer on.
  size_t text_end_ = SIZE_MAX;          ///< Where the EOS token starts.
  size_t position_ = 0;                 ///< All before it has been dealt with.
  int64_t steps_ = 0;                   ///< What patterns may still spend.
  bool has_given_up_ = false;           ///< They have spent it, so no delimiter is sought any more.
  std::optional<Region> region_;

  std::string held_space_;
  bool follows_delimiter_ = false;
  std::set<AnswerPart::Kind> returned_kinds_;
  AnswerParts parts_;  ///< Of the present call.
};

}  // namespace lockstep::response
