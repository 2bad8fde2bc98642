#include "app/cli/prompt_arguments.h"

#include "app/cli/generation_arguments.h"
#include "app/cli/terminal/line_reader.h"
#include "engine/base/unicode/encoding.h"
#include "engine/base/units.h"
#include "engine/os/files.h"

namespace lockstep::cli {
namespace {

constexpr size_t kMaxPromptFileBytes = size_t{64} << 20;

std::string read_prompt_file(const std::string& file) {
  std::optional<std::string> bytes =
      file == "-" ? read_all_input(kMaxPromptFileBytes) : read_file(file, kMaxPromptFileBytes);
  if (!bytes) throw bad_input("Standard input is longer than the limit of {}.", format_bytes(kMaxPromptFileBytes));
  std::string text = to_utf8(std::move(*bytes));
  if (const std::optional<EncodingProblem> problem = find_encoding_problem(text)) {
    throw bad_input("Line {} of {} {}. Save it as UTF-8.", problem->line, file == "-" ? "standard input" : file,
                    problem->cause);
  }
  return text;
}

}  // namespace

void PromptArguments::declare(const OptionGroup& options) {
  options.value("--prompt", "TEXT", "A prompt; repeatable, and all run together",
                [this](const std::string& text) { prompts_.emplace_back(text); });
  options.value("--prompt-file", "FILE", "A prompt that is the whole file, or - for standard input; repeatable",
                [this](const std::string& file) { prompts_.emplace_back(read_prompt_file(file)); });
  options.value("--prompt-ids", "IDS", "A prompt as token ids, such as 5,17,9; repeatable",
                [this](const std::string& ids) { prompts_.emplace_back(parse_token_ids(ids)); });
  options.flag("--chat", "Each prompt is a user's message, for the model's chat template", chat_);
  options.text("--system", "TEXT", "The system message before each prompt; implies --chat", system_);
}

std::vector<Request> PromptArguments::requests(const GenerationOptions& generation) const {
  if (prompts_.empty()) throw bad_input("No prompt is given. Add --prompt TEXT or --prompt-ids 5,17,9.");
  validate(generation);
  std::vector<Request> requests;
  for (Prompt prompt : prompts_) {
    if (is_chat()) {
      const auto* text = std::get_if<std::string>(&prompt);
      if (text == nullptr)
        throw bad_input("{} needs text, so it cannot go with --prompt-ids.", chat_ ? "--chat" : "--system");
      std::vector<ChatMessage> messages;
      if (system_) messages.push_back({"system", *system_});
      messages.push_back({"user", *text});
      prompt = std::move(messages);
    }
    requests.push_back({std::ssize(requests), std::move(prompt), generation});
  }
  return requests;
}

}  // namespace lockstep::cli
