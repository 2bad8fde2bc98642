#include "engine/serving/mii/mii.h"

#include <nlohmann/json.hpp>

namespace lockstep {

MiiCall read_mii_call(Parameters parameters) {
  const std::vector<std::string> prompts = parameters.texts("prompts");
  if (prompts.empty()) throw parameters.invalid("prompts", "a list of at least one string");
  GenerationOptions options = read_common_options(parameters, Dialect::Mii);
  options.max_length = parameters.count("max_length", 1);
  options.max_new_tokens = parameters.count("max_new_tokens", 1);
  options.min_new_tokens = parameters.count("min_new_tokens", 0);
  if (!parameters.flag("do_sample").value_or(true)) options.temperature = 0;
  if (!options.stop.empty()) options.ignore_eos = true;  // In MII, stop strings replace the EOS token.
  const bool full_text = parameters.flag("return_full_text").value_or(false);
  parameters.unsupported("stream", {"false"});
  parameters.refuse_the_rest();
  return {checked_work({prompts.begin(), prompts.end()}, options), full_text};
}

// Without streams and log-probabilities, a choice's only update is its end.
void MiiReply::add(Update update, LazyText& /*text*/) {
  Update& end = ends_.at(update.choice);
  end = std::move(update);
}

void MiiReply::finish(LazyText& text) {
  text.add("[");
  text.add_list(ends_.size(), [this](size_t choice) {
    const Update& last = ends_[choice];
    const auto& prompt = std::get<std::string>(call_.work.prompts[choice]);
    return dump_json({{"generated_text", call_.full_text ? prompt + last.text : last.text},
                      {"prompt_length", last.end->prompt_tokens->size()},
                      {"generated_length", last.end->tokens.size()},
                      {"finish_reason", to_string(last.end->reason)}});
  });
  text.add("]");
}

}  // namespace lockstep
