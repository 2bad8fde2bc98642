#include "engine/serving/tokenize_call.h"

#include <nlohmann/json.hpp>

#include "engine/serving/openai/chat_prompt.h"

namespace lockstep {

Work read_tokenize_call(Parameters parameters) {
  Work work{.model = parameters.text("model"), .kind = RequestKind::Tokenize};
  if (parameters.value("messages") != nullptr) {
    ChatPrompt chat = read_chat_prompt(parameters);
    work.prompts.emplace_back(std::move(chat.messages));
    work.options.chat = std::move(chat.options);
    parameters.unsupported("add_special_tokens", {"false"});
  } else {
    work.prompts.emplace_back(parameters.required_text("prompt"));
    work.options.add_special_tokens = parameters.flag("add_special_tokens").value_or(true);
  }
  parameters.unsupported("return_token_strs", {"false"});
  parameters.refuse_the_rest();
  return work;
}

Work read_detokenize_call(Parameters parameters) {
  Work work{.model = parameters.text("model"), .kind = RequestKind::Detokenize};
  if (parameters.value("tokens") == nullptr) throw parameters.invalid("tokens", "a list of token ids");
  work.prompts.emplace_back(parameters.token_ids("tokens"));
  parameters.refuse_the_rest();
  return work;
}

void TokenizeReply::add(Update update, LazyText& text) {
  if (update.end) text.add(dump_json(wording_(*update.end->prompt_tokens, update.text)));
}

}  // namespace lockstep
