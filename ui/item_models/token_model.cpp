#include "ui/item_models/token_model.h"

#include <cmath>

#include "engine/serving/request_ids.h"
#include "ui/state/fields/sampling_fields.h"
#include "ui/state/job/job.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

constexpr int kTopK = 5;

QString spelled(const ScoredToken& token) {
  if (token.bytes.empty()) return phrase("token {}", token.token);
  return to_qt(token.bytes).replace(' ', "·").replace('\n', "↵").replace('\t', "→");
}

QString percent(const ScoredToken& token) { return phrase("{:.1f}%", 100 * std::exp(token.logprob)); }

}  // namespace

TokenModel::TokenModel(Job& job, std::span<const Turn> turns, int sequence, std::function<void()> changed)
    : TableModel({"Token", "Probability", "Likeliest others"}),
      job_(job),
      reply_(turns.back().replies.at(sequence)),
      sequence_(sequence),
      request_(fresh_request_id()),
      status_{Icon::Busy, Tone::Accent, "Asking again", "The same seed gives the same tokens."},
      changed_(std::move(changed)) {
  GenerationOptions options = read_sampling(turns.back().options);
  options.seed = reply_.figures.value_or(ReplyFigures{}).seed;
  options.sequences = sequence + 1;
  options.max_new_tokens = std::max(reply_.tokens, 1);
  options.top_logprobs = kTopK;
  connect(&job, &Job::received, this, &TokenModel::apply);
  job.send(Request{request_, make_prompt(turns), std::move(options)});
}

TokenModel::~TokenModel() {
  if (open_) job_.send(CancelRequest{request_});
}

void TokenModel::apply(const Event& event) {
  if (const auto* token = std::get_if<TokenGenerated>(&event)) {
    if (token->request == request_ && token->sequence == sequence_ && token->scores) append_rows({*token->scores});
  } else if (const auto* result = std::get_if<SequenceFinished>(&event)) {
    if (result->request != request_ || result->sequence != sequence_) return;
    if (to_qt(result->text) == reply_.text) {
      return conclude({Icon::Check, Tone::Good, to_qt(counted(rowCount(), "token")),
                       "The model's own probabilities, before penalties and temperature."});
    }
    conclude({Icon::Alert, Tone::Warning, "Another text",
              "This job answers differently: its model, number type or device is not the same."});
  } else if (const auto* failed = std::get_if<RequestFailed>(&event); failed && failed->request == request_) {
    conclude({Icon::Cross, Tone::Bad, "Not finished", to_qt(failed->failure.message)});
  }
}

void TokenModel::conclude(Status status) {
  open_ = false;
  status_ = std::move(status);
  changed_();
}

QString TokenModel::text(const TokenScores& token, int column) const {
  if (column == TokenColumn) return spelled(token.chosen);
  if (column == ProbabilityColumn) return percent(token.chosen);
  QStringList others;
  for (const ScoredToken& other : token.top_k) {
    if (other.token != token.chosen.token) others.push_back(spelled(other) + " " + percent(other));
  }
  return others.join("    ");
}

}  // namespace lockstep::ui
