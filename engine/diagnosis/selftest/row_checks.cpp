#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"

namespace lockstep::selftest {
namespace {

constexpr int kRows = 37;
constexpr int kVocabulary = 32003;

WorkLimits limits_for(DType type) {
  return {.type = type,
          .rows = kRows,
          .sequences = kRows,
          .context = kRows,
          .query_heads = 1,
          .head_size = kTile,
          .vocabulary = kVocabulary,
          .gemm_elements = int64_t{kRows} * kTile};
}

std::optional<std::string> find_wrong_summary(const LogitSummary& summary, const Values& row) {
  const auto best = std::ranges::max_element(row.elements);
  const auto best_token = static_cast<TokenId>(best - row.elements.begin());
  double sum = 0;
  for (const float logit : row.elements) sum += std::exp(double{logit} - *best);
  const double log_sum_exp = *best + std::log(sum);
  if (summary.digest != row.digest(DType::Float32)) return "the digest is wrong";
  if (summary.best_token != best_token)
    return fmt::format("the best token is {}, not {}", summary.best_token, best_token);
  if (std::abs(summary.log_sum_exp - log_sum_exp) <= 1e-5) return std::nullopt;
  return fmt::format("the log of the total is {:.9g}, not {:.9g}", summary.log_sum_exp, log_sum_exp);
}

}  // namespace

std::vector<Check> check_norms(const BackendMaker& make_backend, DType type) {
  constexpr int kColumns = 4104;
  Findings right(type, "norms match the reference");
  Findings batches(type, "norms have the same bits in any batch");
  Bench bench(make_backend, limits_for(type));
  const Values hidden = random_values(kRows, kColumns, 1, DType::Float32, 4, 1);
  const Values weight = random_values(1, kColumns, 2, DType::Float32, 0.5F, 1);
  const MatrixView in = upload(bench.backend(), hidden, DType::Float32);
  const MatrixView all_out = upload(bench.backend(), Values(kRows, kColumns), type);
  for (const NormKind kind : {NormKind::Rms, NormKind::Layer}) {
    const Values bias = kind == NormKind::Layer ? random_values(1, kColumns, 3, DType::Float32) : Values();
    const Norm norm{kind, 1e-5F, upload(bench.backend(), weight, DType::Float32),
                    upload(bench.backend(), bias, DType::Float32)};
    const auto normalize = [&](Range rows) {
      const MatrixView out = all_out.first_rows(rows.size());
      return bench.run(prompt_of(rows.size()), out,
                       [&](Operations& ops) { ops.normalize(out, in.sub_rows(rows), norm); });
    };
    const char* name = kind == NormKind::Layer ? "layer norm" : "RMS norm";
    const Values all = normalize({0, kRows});
    right.note(find_errors(all, type, normalize_reference(hidden, kind, norm.epsilon, weight, bias)), name);
    for (const Range rows : {Range{5, 6}, Range{20, 36}}) {
      batches.note(find_changed_bits(normalize(rows), all.sub_rows(rows)), name);
    }
  }
  return {right.check(), batches.check()};
}

std::vector<Check> check_logits(const BackendMaker& make_backend, DType type) {
  constexpr int kSequences = 3;
  Findings right(type, "the logits' summaries match the reference");
  Bench bench(make_backend, limits_for(type));
  const Values values = random_values(kSequences, kVocabulary, 1, DType::Float32, 12);
  const MatrixView logits = upload(bench.backend(), values, DType::Float32);
  const Batch batch{.chunks = std::vector(kSequences, prompt_of(1).chunks.front())};
  bench.run(batch, {}, [&](Operations& ops) { ops.reduce_logits(logits); });
  const std::vector<LogitSummary> summaries = bench.backend().logit_summaries();
  for (int row = 0; row < kSequences; ++row) {
    right.note(find_wrong_summary(summaries.at(row), values.sub_rows({row, row + 1})), fmt::format("row {}", row));
  }
  return {right.check()};
}

}  // namespace lockstep::selftest
