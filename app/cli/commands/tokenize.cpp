#include <fmt/format.h>

#include "app/cli/commands.h"
#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/line_reader.h"
#include "app/cli/terminal/terminal.h"
#include "engine/inference/hub/locate.h"
#include "engine/inference/text/chat_encoder.h"
#include "engine/inference/text/tokenizer.h"
#include "engine/serving/chat/saved_chat.h"

namespace lockstep::cli {
namespace {

constexpr size_t kMaxInputBytes = size_t{64} << 20;  // As much as a tokenizer takes.

std::string read_input() {
  std::string text;
  while (read_more_input(text)) {
    if (text.size() > kMaxInputBytes) throw bad_input("The input is longer than {} MiB.", kMaxInputBytes >> 20);
  }
  return text;
}

std::vector<ChatMessage> read_conversation(const std::filesystem::path& file) {
  std::vector<ChatMessage> messages = load_chat(file);
  if (messages.empty()) throw bad_input("{} holds no message.", file.string());
  return messages;
}

bool show_download(const DownloadProgress& progress) {
  terminal().show_progress("downloading " + progress.file, progress.done_bytes, progress.total_bytes, true);
  return true;
}

class Tokenize final : public Subcommand {
 public:
  void declare(const OptionGroup& options) override {
    options.text("--model", "NAME_OR_FOLDER", "A hub name or a checkpoint folder", model_);
    options.text("--messages", "FILE",
                 "A conversation in JSON, for the chat template (default: standard input as text)", messages_);
    options.flag("--special-tokens-in-messages", "Turn a special token's text in a message into that token",
                 special_tokens_in_messages_);
    options.flag("--json", "Print JSON, with the tokens decoded again", json_);
  }

  void run() override {
    if (model_.empty()) throw bad_input("No model is given. Name one with --model: a hub name or a folder.");
    const std::filesystem::path folder = locate_model(model_, ModelParts::Text, show_download);
    terminal().clear_progress();
    const Tokenizer tokenizer(folder);
    const std::vector<TokenId> tokens =
        messages_ ? ChatEncoder(folder, tokenizer, special_tokens_in_messages_).encode(read_conversation(*messages_))
                  : tokenizer.encode(read_input(), SpecialTokens::With);
    terminal().print_line(json_ ? tokens_json(tokens, tokenizer.decode(tokens, SpecialTokens::With))
                                : fmt::to_string(fmt::join(tokens, ",")));
  }

 private:
  std::string model_;
  std::optional<std::filesystem::path> messages_;
  bool special_tokens_in_messages_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Subcommand> tokenize_command() { return std::make_unique<Tokenize>(); }

}  // namespace lockstep::cli
