#include "engine/cluster/agent/survey/vocabulary_check.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/inference/model/config.h"
#include "engine/inference/model/description.h"
#include "engine/inference/text/tokenizer.h"

namespace lockstep {

void check_same_vocabulary(const std::filesystem::path& model, const std::filesystem::path& draft_model,
                           const std::string& draft_name) {
  const auto refusal = [&](const std::string& reason) {
    return bad_input("The draft model {} has another vocabulary than the model: {}. Choose one of the same family.",
                     draft_name, reason);
  };
  const auto size_in = [](const std::filesystem::path& folder) {
    return config_of(describe_model(folder, WeightSource::None)).vocabulary();
  };
  constexpr int kMostPaddingPart = 64;
  const int size = size_in(model);
  const int draft_size = size_in(draft_model);
  if (std::abs(size - draft_size) > size / kMostPaddingPart) {
    throw refusal(fmt::format("it has {} tokens, not {}", format_count(draft_size), format_count(size)));
  }
  if (!Tokenizer::exists_in(model) || !Tokenizer::exists_in(draft_model)) return;

  // Relatives often give their spare special tokens other names.
  const Tokenizer ours(model);
  const Tokenizer theirs(draft_model);
  std::vector<bool> is_added(size);
  for (const Tokenizer::AddedToken& token : ours.added_tokens()) {
    if (token.id < size) is_added[token.id] = true;
  }
  for (TokenId id = 0; id < std::min(size, draft_size); ++id) {
    if (is_added[id] || !ours.has_token(id) || (theirs.has_token(id) && ours.bytes_of(id) == theirs.bytes_of(id)))
      continue;
    throw refusal(fmt::format("its token {} is another text", id));
  }
}

}  // namespace lockstep
