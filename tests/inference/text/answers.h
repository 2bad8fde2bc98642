#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include <gtest/gtest.h>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/response/response_parser.h"

namespace lockstep {

inline void PrintTo(const AnswerPart& part, std::ostream* out) {
  *out << static_cast<int>(part.kind) << " " << part.tool << " " << testing::PrintToString(part.text);
}

namespace test {

inline AnswerPart content(std::string text) { return {AnswerPart::Kind::Content, std::move(text)}; }
inline AnswerPart reasoning(std::string text) { return {AnswerPart::Kind::Reasoning, std::move(text)}; }
inline AnswerPart call(std::string tool, std::string arguments) {
  return {AnswerPart::Kind::ToolCall, std::move(arguments), std::move(tool)};
}

inline AnswerParts parse_pieces(const response::ParserSetup& setup, const std::vector<MarkedView>& pieces,
                                bool is_cut_short = false) {
  response::ResponseParser parser(setup);
  AnswerParts parts;
  for (const MarkedView piece : pieces) {
    for (const AnswerPart& part : parser.push(piece)) append(parts, part);
  }
  for (const AnswerPart& part : parser.finish("", is_cut_short)) append(parts, part);
  return parts;
}

/// Expects the same parts from the whole answer, from each cut in two, and from single characters.
inline AnswerParts parse_at_every_cut(const response::ParserSetup& setup, MarkedView answer,
                                      bool is_cut_short = false) {
  AnswerParts whole = parse_pieces(setup, {answer}, is_cut_short);
  std::vector<MarkedView> characters;
  size_t at = 0;
  utf8::for_each(answer.bytes(), [&](char32_t, std::string_view character) {
    EXPECT_EQ(parse_pieces(setup, {answer.substr(0, at), answer.substr(at)}, is_cut_short), whole) << "cut at " << at;
    characters.push_back(answer.part(character));
    at += character.size();
  });
  EXPECT_EQ(parse_pieces(setup, characters, is_cut_short), whole);
  return whole;
}

}  // namespace test
}  // namespace lockstep
