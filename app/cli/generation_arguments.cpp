#include "app/cli/generation_arguments.h"

#include <algorithm>

#include "engine/api/request_memory.h"
#include "engine/base/json_view.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/os/files.h"
#include "engine/serving/batch/json_records.h"

namespace lockstep::cli {

std::vector<TokenId> parse_token_ids(std::string_view text) {
  constexpr std::string_view kAround = "[] \n";
  text.remove_prefix(std::min(text.find_first_not_of(kAround), text.size()));
  text = text.substr(0, text.find_last_not_of(kAround) + 1);
  if (text.empty()) throw bad_input("There are no token ids. Write them like 5,17,9.");
  std::vector<TokenId> ids;
  for (const std::string_view id : split_at(text, ',')) ids.push_back(parse_number<TokenId>(trim_blanks(id), 0));
  return ids;
}

void declare_sampling_options(const OptionGroup& command, GenerationOptions& options) {
  const OptionGroup group = command.under("Sampling (default: the model's, or else greedy)");
  group.number<double>("--temperature", "0 is greedy, and above 0 samples", options.temperature);
  group.number<int>("--top-k", "Keep the N likeliest tokens; 0 is off", options.top_k);
  group.number<double>("--top-p", "Keep the likeliest tokens that add up to this probability", options.top_p);
  group.number<double>("--min-p", "Drop tokens below this share of the top probability", options.min_p);
  group.number<double>("--repetition-penalty", "Above 1, discourages tokens already seen", options.repetition_penalty);
  group.number<uint64_t>("--seed", "One seed gives one text, on any split", options.seed);
}

void declare_format_options(const OptionGroup& command, GenerationOptions& options) {
  command.under("Structured output")
      .value("--json-schema", "FILE", "Each answer is JSON that fits this schema", [&options](const std::string& file) {
        // Without the white space and the line ends that an editor chose, it is the same setting however it was saved.
        const std::string text = to_utf8(read_file(file, 4 * kMaxGrammarSourceBytes));
        options.format = {OutputFormat::Kind::JsonSchema, compact_json(JsonView::checked(text, file).text())};
      });
}

void declare_length_options(const OptionGroup& command, GenerationOptions& options) {
  const OptionGroup group = command.under("Length");
  group.tokens("--max-new-tokens", "The most tokens to make (default: 256; for a chat, what the context leaves)",
               options.max_new_tokens);
  group.tokens("--max-length", "The same, counting the prompt", options.max_length);
  group.tokens("--min-new-tokens", "No end before this many; a maximum wins", options.min_new_tokens);
  group.tokens("--min-length", "The same, counting the prompt", options.min_length);
  group.number<int>("--num-return-sequences", "Answers to each prompt (default: 1)", options.sequences);
  group.value("--stop", "TEXT", "End before this text; repeatable",
              [&options](const std::string& text) { options.stop.push_back(text); });
  group.value("--eos-token-id", "IDS", "End tokens, in place of the model's; repeatable",
              [&options](const std::string& ids) {
                std::ranges::copy(parse_token_ids(ids), std::back_inserter(options.eos_tokens));
              });
  group.flag("--ignore-eos", "Carry on past end tokens", options.ignore_eos);
}

}  // namespace lockstep::cli
