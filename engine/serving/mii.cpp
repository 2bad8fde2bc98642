#include "engine/serving/mii.h"

#include <nlohmann/json.hpp>

#include "engine/serving/parameters.h"

namespace lockstep {

MiiCall read_mii_call(const Json& body) {
  Parameters parameters(body);
  const std::vector<std::string> prompts = parameters.texts("prompts");
  if (prompts.empty()) throw parameters.invalid("prompts", "a list of at least one string");
  GenerationOptions options = read_common_options(parameters, Dialect::Mii);
  options.max_length = parameters.count("max_length", 1);
  options.max_new_tokens = parameters.count("max_new_tokens", 1);
  options.min_new_tokens = parameters.count("min_new_tokens", 0);
  if (!parameters.flag("do_sample").value_or(true)) options.temperature = 0;
  if (!options.stop.empty()) options.ignore_end_tokens = true;  // In MII, stop strings replace the end token.
  const bool full_text = parameters.flag("return_full_text").value_or(false);
  parameters.unsupported("stream", {"false"});
  parameters.refuse_the_rest();
  return {checked_work({prompts.begin(), prompts.end()}, options), full_text};
}

std::string mii_reply(const MiiCall& call, const std::vector<SequenceFinished>& answers) {
  Json reply = Json::array();
  for (const SequenceFinished& answer : answers) {
    const auto& prompt = std::get<std::string>(call.work.prompts.at(reply.size()));
    reply.push_back({{"generated_text", call.full_text ? prompt + answer.text : answer.text},
                     {"prompt_length", answer.prompt_tokens.size()},
                     {"generated_length", answer.tokens.size()},
                     {"finish_reason", to_string(answer.reason)}});
  }
  return dump_json(reply);
}

}  // namespace lockstep
