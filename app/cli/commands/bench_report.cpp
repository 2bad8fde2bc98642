#include "app/cli/commands/bench_report.h"

#include <nlohmann/json.hpp>

#include "app/cli/terminal/json_format.h"
#include "app/cli/terminal/text_format.h"
#include "engine/base/units.h"

namespace lockstep::cli {

std::string bench_table(const BenchFigures& figures, int repeats) {
  std::string first_token = fmt::format("{:.1f} ms", figures.first_token_seconds * 1e3);
  if (figures.prefill_roofline_seconds) {
    first_token += fmt::format(", {:.2f} times the {:.1f} ms of its products in cuBLASLt",
                               figures.first_token_seconds / *figures.prefill_roofline_seconds,
                               *figures.prefill_roofline_seconds * 1e3);
  }
  std::vector<std::vector<std::string>> rows{
      {"Device", figures.device},
      {"Work", fmt::format("batch {}, {} tokens in and {} out; the median of {}", figures.batch,
                           format_count(figures.prompt_tokens), format_count(figures.new_tokens), repeats)},
      {"Start", fmt::format("{:.2f} s to ready, {:.2f} s to the first token", figures.ready_seconds,
                            figures.start_to_token_seconds)},
      {"First token", first_token},
      {"Decode", fmt::format("{:.1f} tokens/s, {:.1f}% of the floor", figures.decode_tokens_per_second,
                             figures.roofline_fraction() * 100)},
      {"Prediction", fmt::format("{:.1f} tokens/s, from {} rates", figures.predicted_tokens_per_second,
                                 figures.rates_are_measured ? "measured" : "assumed")},
      {"Copy speed", fmt::format("{:.1f} GB/s, read plus written", figures.copy_bytes_per_second / 1e9)},
      {"Bandwidth floor", fmt::format("{:.1f} tokens/s, for {} of weights and KV cache a step",
                                      figures.roofline_tokens_per_second(), format_bytes(figures.step_bytes))}};
  if (figures.streamed_bytes > 0) {
    rows.push_back({"Offload", fmt::format("{} of those come from the host, at {:.1f} GB/s at best",
                                           format_bytes(figures.streamed_bytes), figures.host_bytes_per_second / 1e9)});
  }
  if (figures.draft != DraftKind::None) {
    rows.push_back({"Drafts", fmt::format("{}: {} of {} accepted, for {:.2f} tokens a step", to_string(figures.draft),
                                          format_count(figures.accepted_tokens), format_count(figures.drafted_tokens),
                                          figures.tokens_per_step())});
  }
  if (figures.collective_fraction) {
    rows.push_back({"Collectives",
                    fmt::format("{:.1f}% of the leader's time, waiting included", *figures.collective_fraction * 100)});
  }
  return format_table(rows, 2);
}

std::string bench_json(const BenchFigures& figures) {
  return line_of({{"device", figures.device},
                  {"batch", figures.batch},
                  {"prompt_tokens", figures.prompt_tokens},
                  {"new_tokens", figures.new_tokens},
                  {"ready_seconds", figures.ready_seconds},
                  {"start_to_token_seconds", figures.start_to_token_seconds},
                  {"first_token_seconds", figures.first_token_seconds},
                  {"prefill_floor_seconds", or_null(figures.prefill_roofline_seconds)},
                  {"decode_tokens_per_second", figures.decode_tokens_per_second},
                  {"predicted_tokens_per_second", figures.predicted_tokens_per_second},
                  {"copy_bytes_per_second", figures.copy_bytes_per_second},
                  {"host_bytes_per_second", figures.host_bytes_per_second},
                  {"floor_tokens_per_second", figures.roofline_tokens_per_second()},
                  {"floor_fraction", figures.roofline_fraction()},
                  {"collective_fraction", or_null(figures.collective_fraction)},
                  {"draft", to_string(figures.draft)},
                  {"drafted_tokens", figures.drafted_tokens},
                  {"accepted_tokens", figures.accepted_tokens},
                  {"tokens_per_step", figures.tokens_per_step()}});
}

}  // namespace lockstep::cli
