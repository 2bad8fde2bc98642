#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "engine/base/json.h"
#include "engine/serving/call_reply.h"
#include "engine/serving/parameters.h"

/// Calls that run no model. They go to the leader all the same, since only its host need have the tokenizer.
namespace lockstep {

/// Read the bodies of vLLM's /tokenize and /detokenize.
Work read_tokenize_call(Parameters parameters);
Work read_detokenize_call(Parameters parameters);

class TokenizeReply final : public CallReply {
 public:
  /// Makes the body, of the prompt's tokens and their text.
  using Wording = std::function<Json(const std::vector<TokenId>& tokens, const std::string& text)>;

  TokenizeReply(Work work, Wording wording) : work_(std::move(work)), wording_(std::move(wording)) {}

  Work& work() override { return work_; }
  void add(Update update, LazyText& text) override;
  void finish(LazyText& /*text*/) override {}

 private:
  Work work_;
  Wording wording_;
};

}  // namespace lockstep
