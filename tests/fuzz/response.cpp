#include <string>
#include <string_view>
#include <vector>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/response/builtin_formats.h"
#include "engine/inference/text/response/response_parser.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

AnswerParts parse_answer(const response::ParserSetup& setup, const std::vector<MarkedView>& pieces) {
  response::ResponseParser parser(setup);
  AnswerParts parts;
  for (const MarkedView piece : pieces) {
    for (const AnswerPart& part : parser.push(piece)) append(parts, part);
  }
  for (const AnswerPart& part : parser.finish("</s>", /*is_cut_short=*/false)) append(parts, part);
  return parts;
}

/// The first line is a response_template, or else a chat template that chooses a built-in one. The second is the end of
/// a prompt. The rest is its answer, in which special tokens stand between backquotes.
const Target kResponseTarget("response", [](std::string_view input) {
  if (utf8::find_invalid(input)) throw bad_input("A tokenizer gives only UTF-8.");
  const auto take_line = [&] {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(line.size() + 1, input.size()));
    return line;
  };
  const std::string_view format = take_line();
  const bool is_builtin = !format.starts_with('{');
  const response::ResponseTemplate description(is_builtin ? response::builtin_format_for(format).description
                                                          : parse_json(format, "The description"));
  const response::ParserSetup setup{
      &description, std::string(description.begun_answer(take_line())),
      response::ToolTypes(
          R"([{"function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}}])")};

  MarkedText answer;
  bool is_special = false;
  utf8::for_each(input, [&](char32_t code, std::string_view character) {
    if (code != '`') return answer.append(character, is_special);
    is_special = !is_special;
  });
  std::vector<MarkedView> characters;
  utf8::for_each(answer.bytes(),
                 [&](char32_t, std::string_view one) { characters.push_back(answer.view().part(one)); });

  const AnswerParts parts = parse_answer(setup, characters);
  // Another pattern may backtrack until the parser gives up, or look at where its search began.
  require(parts == parse_answer(setup, {answer.view()}) || !is_builtin, "it does not matter how the answer is cut");
  for (const AnswerPart& part : parts) {
    require(!part.text.empty() && !utf8::find_invalid(part.text) && !utf8::find_invalid(part.tool), "a part is UTF-8");
    if (part.kind != AnswerPart::Kind::ToolCall) continue;
    require(!part.tool.empty() && Json::accept(part.text) && part.text.starts_with('{'),
            "a call has a name and an object");
  }
});

}  // namespace
}  // namespace lockstep::fuzz
