#include "app/cli/prompt_arguments.h"

#include "app/cli/generation_arguments.h"

namespace lockstep::cli {

void PromptArguments::declare(const OptionGroup& options) {
  options.value("--prompt", "TEXT", "A prompt; repeatable, and all run together",
                [this](const std::string& text) { prompts_.emplace_back(text); });
  options.value("--prompt-ids", "IDS", "A prompt as token ids, such as 5,17,9; repeatable",
                [this](const std::string& ids) { prompts_.emplace_back(parse_token_ids(ids)); });
  options.flag("--chat", "Each prompt is a user's message, for the model's chat template", chat_);
}

std::vector<Request> PromptArguments::requests(const GenerationOptions& generation) const {
  if (prompts_.empty()) throw bad_input("No prompt is given. Add --prompt TEXT or --prompt-ids 5,17,9.");
  validate(generation);
  std::vector<Request> requests;
  for (Prompt prompt : prompts_) {
    if (chat_) {
      const auto* text = std::get_if<std::string>(&prompt);
      if (text == nullptr) throw bad_input("--chat needs text, so it cannot go with --prompt-ids.");
      prompt = std::vector<ChatMessage>{{"user", *text}};
    }
    requests.push_back({std::ssize(requests), std::move(prompt), generation});
  }
  return requests;
}

}  // namespace lockstep::cli
