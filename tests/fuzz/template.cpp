#include <string>
#include <string_view>
#include <vector>

#include "engine/base/unicode/utf8.h"
#include "engine/inference/text/chat_template.h"
#include "engine/inference/text/jinja/work.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

// Many inputs loop up to the limit, and the real one would take them seconds.
constexpr int kMaxWork = 500'000;

const Target kTemplateTarget("template", [](std::string_view input) {
  static const test::TempFolder kFolder;
  [[maybe_unused]] static const auto kSettings =
      kFolder.write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  const std::vector<ChatMessage> messages = {
      {"system", ""}, {"user", " Größe?\n\t𝄞 "}, {"assistant", "<think>a, b</think>\"12\""}, {"user", "3.5"}};

  kFolder.write("chat_template.jinja", input);
  const ChatTemplate chat(kFolder.path());
  const auto render = [&] {
    const jinja::WorkLimit limit(kMaxWork);
    return chat.render(messages);
  };
  const MarkedText prompt = render();
  const std::string& text = prompt.bytes();
  // A template can spell this character only as itself, or by an escape.
  const size_t clef = text.find("𝄞");
  require(clef == std::string::npos || prompt.view().is_marked(clef) || input.find("𝄞") != std::string_view::npos ||
              input.find("\\U") != std::string_view::npos,
          "a message's text stays marked");
  if (input.find("strftime_now") != std::string_view::npos) return;
  require(!utf8::find_invalid(text), "a prompt is UTF-8");
  std::string again;
  require(accepts([&] { again = render().bytes(); }) && again == text, "rendering leaves nothing behind");
});

}  // namespace
}  // namespace lockstep::fuzz
