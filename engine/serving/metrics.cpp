#include "engine/serving/metrics.h"

namespace lockstep {
namespace {

std::string heading(std::string_view name, std::string_view help) {
  const char* type = name.ends_with("_total") ? "counter" : name.ends_with("_seconds") ? "histogram" : "gauge";
  return fmt::format("# HELP lockstep_{0} {1}\n# TYPE lockstep_{0} {2}\n", name, help, type);
}

std::string single(std::string_view name, std::string_view help, int64_t value) {
  return fmt::format("{}lockstep_{} {}\n", heading(name, help), name, value);
}

std::string labelled(std::string_view name, std::string_view help, std::string_view label,
                     const std::map<std::string, int64_t>& values) {
  std::string text = heading(name, help);
  for (const auto& [key, value] : values) text += fmt::format("lockstep_{}{{{}=\"{}\"}} {}\n", name, label, key, value);
  return text;
}

}  // namespace

void Metrics::Histogram::add(double seconds) {
  for (size_t i = 0; i < kBounds.size(); ++i) within[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

std::string Metrics::Histogram::render(std::string_view name, std::string_view help) const {
  std::string text = heading(name, help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += fmt::format("lockstep_{}_bucket{{le=\"{}\"}} {}\n", name, kBounds[i], within[i]);
  }
  return text + fmt::format("lockstep_{0}_bucket{{le=\"+Inf\"}} {1}\nlockstep_{0}_sum {2}\nlockstep_{0}_count {1}\n",
                            name, count, sum);
}

void Metrics::count(const SequenceFinished& sequence) {
  const int64_t tokens = std::ssize(sequence.tokens);
  ++sequences_[std::string(to_string(sequence.reason))];
  if (tokens == 0 && sequence.reason == FinishReason::Cancelled) return;
  prompt_tokens_ += std::ssize(sequence.prompt_tokens);
  cached_tokens_ += sequence.cached_tokens;
  if (tokens == 0) return;
  generated_tokens_ += tokens;
  first_token_.add(sequence.first_token_seconds);
  if (tokens > 1) between_tokens_.add(sequence.decode_seconds / static_cast<double>(tokens - 1));
}

void Metrics::count(const RequestRecord& record) {
  if (record.generated_tokens == 0 && !record.is_scored) return;
  if (record.is_answered) calls_.add(record.seconds());
  if (record.key_name.empty()) return;
  prompt_tokens_by_key_[record.key_name] += record.prompt_tokens;
  generated_tokens_by_key_[record.key_name] += record.generated_tokens;
}

std::string Metrics::render_ranks() const {
  std::string text;
  std::map<std::string, int64_t> memory;
  for (const RankStatus& rank : ranks_) {
    if (const auto bytes = rank.memory.value_or(DeviceUsage{}).process_bytes)
      memory[std::to_string(rank.rank)] = *bytes;
    if (plan_.stages.empty() || rank.rank != plan_.leader()) continue;
    text +=
        single("kv_cache_used_tokens", "Tokens of the KV cache that open requests hold.", rank.recorder.kv_tokens_used);
    text += single("preemptions_total", "Times that a sequence gave up its cache to wait.", rank.recorder.preemptions);
  }
  return text + labelled("rank_memory_bytes", "What each rank's process uses of its device.", "rank", memory);
}

std::string Metrics::render(const Health& health, int open_sequences, int max_sequences) const {
  return single("healthy", "1 while /health is ok.", health.state == Health::State::Ready ? 1 : 0) +
         single("left_out_devices", "Devices, or whole hosts, that the job runs without after faults.",
                std::ssize(health.left_out)) +
         labelled("http_responses_total", "Responses, by HTTP status.", "status", responses_) +
         single("open_sequences", "Sequences of open calls, waiting or running.", open_sequences) +
         single("max_open_sequences", "The queue's limit.", max_sequences) +
         labelled("sequences_total", "Sequences that have ended, by reason.", "reason", sequences_) +
         single("prompt_tokens_total", "Prompt tokens of those sequences.", prompt_tokens_) +
         single("cached_prompt_tokens_total", "Prompt tokens that came from the prefix cache.", cached_tokens_) +
         single("generated_tokens_total", "Tokens made for those sequences.", generated_tokens_) +
         first_token_.render("first_token_seconds", "From a request's arrival to a sequence's first token.") +
         between_tokens_.render("between_tokens_seconds", "A sequence's mean time from one token to the next.") +
         calls_.render("call_seconds", "From an answered call's head to the last byte of its response.") +
         labelled("key_prompt_tokens_total", "Prompt tokens, by named key.", "key", prompt_tokens_by_key_) +
         labelled("key_generated_tokens_total", "Generated tokens, by named key.", "key", generated_tokens_by_key_) +
         single("kv_cache_tokens", "The size of the KV cache.", plan_.kv_tokens) + render_ranks();
}

}  // namespace lockstep
