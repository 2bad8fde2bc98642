#include "engine/diagnosis/selftest/selftest.h"

#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/core.h>

#include "engine/diagnosis/selftest/bench.h"
#include "engine/diagnosis/selftest/delta_net_checks.h"
#include "engine/diagnosis/selftest/expert_checks.h"

namespace lockstep::selftest {

Values Bench::run(const Batch& batch, MatrixView out, const std::function<void(Operations&)>& forward) {
  write_values(*backend_, out, Values(out.rows, out.columns, NAN));
  recorder_.announce({});
  backend_->run(batch, [&](Operations& operations, Communicator& /*communicator*/) { forward(operations); });
  return read_values(*backend_, out);
}

void Findings::note(const std::optional<std::string>& difference, std::string_view circumstances) {
  if (difference && !check_.failure) check_.failure = fmt::format("{}: {}", circumstances, *difference);
}

Batch prompt_of(int tokens) {
  SequenceChunk chunk{0, std::vector<TokenId>(tokens), std::vector<int32_t>(ceil_div(tokens, kPageTokens))};
  std::iota(chunk.pages.begin(), chunk.pages.end(), 0);
  return {.chunks = {std::move(chunk)}};
}

Values rows_of(const Batch& batch, const Values& all) {
  Values rows(batch.live_rows(), all.columns);
  for (int row = 0; const SequenceChunk& chunk : batch.chunks) {
    const int count = static_cast<int>(chunk.tokens.size());
    rows.paste(all.sub_rows(Range{0, count}.shifted(chunk.first_position)), std::exchange(row, row + count));
  }
  return rows;
}

void check_kernels(const BackendMaker& make_backend, DeviceKind device, DType type,
                   const std::function<void(const Check&)>& report) {
  const auto report_all = [&](const std::vector<Check>& checks) {
    for (const Check& check : checks) report(check);
  };
  report_all(check_norms(make_backend, type));
  report_all(check_gemm(make_backend, device, type));
  report_all(check_quantised_gemm(make_backend, device, type));
  report_all(check_attention(make_backend, type));
  report_all(check_experts(make_backend, device, type, usual_expert_cases()));
  report_all(check_delta_net(make_backend, type, {&kUsualDeltaNet, 1}));
  report_all(check_logits(make_backend, type));
}

}  // namespace lockstep::selftest
