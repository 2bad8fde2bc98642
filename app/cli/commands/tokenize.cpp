#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/line_reader.h"
#include "app/cli/terminal/terminal.h"
#include "engine/inference/hub/locate.h"
#include "engine/inference/text/chat_encoder.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/serving/openai/chat_prompt.h"

namespace lockstep::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 20;  // As much as a tokenizer takes.

std::string read_input() {
  std::optional<std::string> text = read_all_input(kMaxInputBytes);
  if (!text) throw bad_input("The input is longer than {} MiB.", kMaxInputBytes >> 20);
  return std::move(*text);
}

std::vector<TokenId> encode_file(const ChatEncoder& encoder, const std::filesystem::path& file) {
  const ChatPrompt prompt = load_chat_prompt(file);
  return encoder.encode(prompt.messages, prompt.options);
}

bool show_download(const DownloadProgress& progress) {
  terminal().show_progress("downloading " + progress.file, progress.done_bytes, progress.total_bytes, true);
  return true;
}

}  // namespace

void tokenize_command(Subcommand& command) {
  auto& model = command.make<std::string>();
  auto& messages = command.make<std::optional<std::filesystem::path>>();
  auto& special_tokens_in_messages = command.make<bool>();
  auto& json = command.make<bool>();
  command.text("--model", "NAME_OR_FOLDER", "A hub name, a checkpoint folder, a .gguf file, or HUB_NAME:Q4_K_M", model);
  command.text("--messages", "FILE",
               "A conversation in JSON, with any tools, for the chat template (default: standard input as text)",
               messages);
  command.flag("--special-tokens-in-messages", "Turn a special token's text in a message into that token",
               special_tokens_in_messages);
  command.flag("--json", "Print JSON, with the tokens decoded again", json);

  command.run = [&] {
    if (model.empty()) throw bad_input("No model is given. Name one with --model: a hub name or a folder.");
    const std::filesystem::path folder = locate_model(model, ModelParts::Text, show_download);
    terminal().clear_progress();
    const Tokenizer tokenizer(folder);
    const std::vector<TokenId> tokens =
        messages ? encode_file(ChatEncoder(folder, tokenizer, special_tokens_in_messages), *messages)
                 : tokenizer.encode(read_input(), SpecialTokens::With);
    terminal().print_line(json ? line_of({{"tokens", tokens}, {"text", tokenizer.decode(tokens, SpecialTokens::With)}})
                               : fmt::to_string(fmt::join(tokens, ",")));
  };
}

}  // namespace lockstep::cli
