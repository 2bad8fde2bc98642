#include "engine/cluster/agent/known_traffic.h"

#include <algorithm>
#include <array>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/hash.h"

namespace lockstep {
namespace {

/// So many small gathers share a step, whose own start and end would otherwise be most of what is timed.
constexpr int kSmallGathers = 32;

float known_value(int64_t step, int row, int column) {
  return static_cast<float>(mix64((step * KnownTraffic::kMostRows + row) << 32 | column) >> 40);
}

}  // namespace

KnownTraffic::KnownTraffic(Backend& backend, Recorder& recorder, const Topology& topology)
    : backend_(backend), recorder_(recorder), topology_(topology) {
  for (int tp_rank = 0; tp_rank < topology.peers().size(); ++tp_rank) {
    layout_.slices.push_back(Range{tp_rank, tp_rank + 1}.scaled(kSliceColumns));
  }
  slots_ = backend.allocate(std::max(layout_.bytes(kMostRows), stage_bytes()));
  whole_ = {nullptr, layout_.type, kMostRows, layout_.columns(), layout_.columns()};
  whole_.data = backend.allocate(whole_.rows * whole_.stride_bytes());
}

Batch KnownTraffic::next_batch(int rows, int bucket) {
  return {++step_, {{0, std::vector<TokenId>(rows), std::vector<int32_t>(kMostRows / kPageTokens)}}, bucket};
}

void KnownTraffic::pass_through_stages() {
  if (topology_.stages.size() == 1) return;
  const int stage = topology_.stage();
  const bool sends = topology_.tp_rank() == 0 && !topology_.in_last_stage();
  const Batch batch = next_batch(kMostRows, 0);
  const MatrixView hidden = whole_.sub_columns({0, kSliceColumns});
  std::vector<Record> records;
  if (stage > 0)
    records.push_back({stage, step_, stage_bytes(), {SiteKind::StageInput, stage}, CollectiveKind::Receive});
  if (sends)
    records.push_back({stage + 1, step_, stage_bytes(), {SiteKind::StageInput, stage + 1}, CollectiveKind::Send});
  if (stage == 0) fill(hidden, 0);
  recorder_.announce(records);
  backend_.run(batch, [&](Operations& /*ops*/, Communicator& comm) {
    if (stage > 0) comm.receive(hidden, records.front().site, slots_);
    if (sends) comm.send(hidden, records.back().site, slots_);
  });
  if (first_wrong_column(hidden)) throw environment_error("It received wrong data from the stage before.");
}

LinkRates KnownTraffic::time_gathers() {
  const int others = layout_.ranks() - 1;
  if (others == 0) return {};
  const double small = median_seconds(1, kSmallGathers);
  const double large = median_seconds(kMostRows, 1);
  return {small / others, static_cast<double>(others * layout_.slot_bytes(kMostRows)) / large};
}

double KnownTraffic::median_seconds(int rows, int gathers) {
  std::array<double, 5> times{};
  for (double& seconds : times) seconds = gather(rows, gathers);
  std::ranges::sort(times);
  return times[times.size() / 2];
}

/// Returns the time of one. Ranks come to a step at different moments, so it starts with a gather that is not timed.
double KnownTraffic::gather(int rows, int gathers) {
  constexpr Site kSite = Site::end_of_layer(0);
  const Batch batch = next_batch(rows, rows == 1 ? 1 : 0);
  const Gather slices{&layout_, slots_, rows, topology_.tp_rank()};
  fill(slices.own_slot(), layout_.slices[slices.tp_rank].begin);
  std::vector<Record> records;
  for (int index = 0; index <= gathers; ++index) {
    records.push_back({step_ * (kSmallGathers + 1) + index, step_, layout_.slot_bytes(rows), kSite});
  }
  recorder_.announce(records);
  const MatrixView whole = whole_.first_rows(rows);
  backend_.run(batch, [&](Operations& /*ops*/, Communicator& comm) {
    for (const Record& record : records) comm.gather(slices, record.site, whole);
  });
  if (const std::optional<int> column = first_wrong_column(whole)) {
    throw environment_error("It received wrong data from rank {}.", topology_.peers().begin + *column / kSliceColumns);
  }
  const uint64_t nanoseconds = recorder_.announced(gathers).left_ns - recorder_.announced(0).left_ns;
  return static_cast<double>(std::max<uint64_t>(nanoseconds, 1)) * 1e-9 / gathers;
}

void KnownTraffic::fill(MatrixView target, int first_column) {
  std::vector<float> values(target.rows * target.stride);
  for (int row = 0; row < target.rows; ++row) {
    for (int column = 0; column < target.columns; ++column) {
      values[row * target.stride + column] = known_value(step_, row, first_column + column);
    }
  }
  backend_.upload(target.data, values.data(), target.rows * target.stride_bytes());
}

std::optional<int> KnownTraffic::first_wrong_column(MatrixView values) {
  std::vector<float> held(values.rows * values.stride);
  backend_.download(held.data(), values.data, values.rows * values.stride_bytes());
  for (int row = 0; row < values.rows; ++row) {
    for (int column = 0; column < values.columns; ++column) {
      if (held[row * values.stride + column] != known_value(step_, row, column)) return column;
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
