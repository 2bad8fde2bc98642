#include "kernels/cpu/comm/communicator.h"

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <limits>
#include <thread>

#include <unistd.h>

#include "kernels/cpu/rows.h"

namespace lockstep::cpu {
namespace {

std::byte* trailer_of(const MatrixView& slot, int row) { return slot.row(row + 1) - sizeof(ChecksumTrailer); }

// In every row of the first chunk, since in a model's last layer only its last row still matters.
void plant_nan(const MatrixView& slice, const Batch& batch, bool of_logits = false, int token_rows = 1) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const auto rows = (of_logits ? 1 : std::ssize(batch.chunks.front().tokens)) * token_rows;
  for (int row = 0; row < rows && slice.columns > 0; ++row)
    convert(&nan, DType::Float32, slice.row(row), slice.type, 1);
}

void miscompute(const MatrixView& slice) {
  for (int row = 0; row < slice.rows && slice.columns > 0; ++row) {
    float value = 0;
    convert(slice.row(row), slice.type, &value, DType::Float32, 1);
    value = miscomputed(value);
    convert(&value, DType::Float32, slice.row(row), slice.type, 1);
  }
}

// All that arrives from an empty slice is its trailer.
void flip_first_bit(const MatrixView& slice) {
  *(slice.columns > 0 ? slice.row(0) : trailer_of(slice, 0)) ^= std::byte{1};
}

constexpr auto kKeepInPlace = [](const auto& /*slot*/, int /*index*/, int /*row*/) { return true; };

/// With the spare rows, and the trailers.
std::span<std::byte> bytes_of(const MatrixView& slot, int rows) { return {slot.row(0), slot.row(rows)}; }

}  // namespace

void CpuCommunicator::begin_step(const Batch& batch) {
  batch_ = &batch;
  record_ = -1;
  recorder_.note_size(batch.rows(), batch.attention_pairs());
}

MatrixView CpuCommunicator::gather(const Gather& slices, Site site, MatrixView whole) {
  return complete(slices, site, whole, CollectiveKind::AllGather);
}

MatrixView CpuCommunicator::gather_to_first(const Gather& slices, Site site, MatrixView whole) {
  if (slices.tp_rank == 0) return complete(slices, site, whole, CollectiveKind::Gather);
  exchange(slices, site, kKeepInPlace, CollectiveKind::Gather);
  return {};
}

MatrixView CpuCommunicator::complete(const Gather& slices, Site site, MatrixView whole, CollectiveKind kind) {
  const auto copy = [&](const Slot& slot, int /*index*/, int row) {
    std::byte* target = whole.row(row) + int64_t{slot.columns.begin} * size_of(whole.type);
    convert(slot.rows.row(row), slot.rows.type, target, whole.type, slot.columns.size());
    return true;
  };
  const bool alone = slices.layout->ranks() == 1;
  exchange(slices, site, alone ? Unpack(kKeepInPlace) : copy, kind);
  return alone ? slices.own_slot() : whole;
}

void CpuCommunicator::gather_and_add(const Gather& update, Site site, const Residual& residual) {
  exchange(update, site, kKeepInPlace);
  std::vector<MatrixView> slices;
  slices.reserve(update.layout->ranks());
  for (int tp_rank = 0; tp_rank < update.layout->ranks(); ++tp_rank) slices.push_back(update.slot(tp_rank));
  operations_.add_slices(slices, residual);
}

void CpuCommunicator::gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                                        MatrixView hidden) {
  std::vector<TokenId> tokens;
  for_each_token(*batch_, [&](int /*row*/, TokenId token, int /*position*/) { tokens.push_back(token); });
  exchange(candidates, site, [&](const Slot& slot, int index, int row) {
    if (!vocabularies[index].contains(tokens[row])) return false;
    kernels_.widen(slot.rows.row(row), slot.rows.type, floats(hidden, row), hidden.columns);
    return true;
  });
}

void CpuCommunicator::send(MatrixView hidden, Site site, void* staging) {
  const std::optional<DrillFault> drill = begin_collective(site);
  if (drill == DrillFault::Skip) return;
  const Slot slot = transfer_slot(hidden, staging, setup_.topology.rank);
  for (int row = 0; row < slot.rows.rows; ++row)
    std::copy_n(floats(hidden, row), hidden.columns, floats(slot.rows, row));
  if (drill == DrillFault::NaN) plant_nan(slot.rows, *batch_);
  if (drill == DrillFault::Miscompute) miscompute(slot.rows);
  write_trailers(slot);

  recorder_.mark_entered(record_);
  const std::span<std::byte> bytes = bytes_of(slot.rows, hidden.rows);
  std::ranges::copy(bytes, links_->next_stage_buffer().begin());
  links_->send_to_next_stage(bytes.size());
  recorder_.mark_left(record_);
  conclude({&slot, 1}, kKeepInPlace);
}

void CpuCommunicator::receive(MatrixView hidden, Site site, void* staging) {
  const std::optional<DrillFault> drill = begin_collective(site);
  if (drill == DrillFault::Skip) return;
  const Topology& topology = setup_.topology;
  const Range stage = topology.peers();
  const Slot slot = transfer_slot(hidden, staging, topology.stages[topology.stage() - 1].begin);
  const std::span<std::byte> bytes = bytes_of(slot.rows, hidden.rows);

  recorder_.mark_entered(record_);
  std::vector<Links::Transfer> sends;
  std::vector<Links::Transfer> receives;
  if (topology.tp_rank() == 0) {
    std::ranges::copy(links_->receive_from_previous_stage(bytes.size()), bytes.begin());
    for (int peer = stage.begin + 1; peer < stage.end; ++peer) sends.push_back({peer, bytes});
  } else {
    receives.push_back({stage.begin, bytes});
  }
  links_->exchange(sends, receives);
  recorder_.mark_left(record_);

  if (drill == DrillFault::Corrupt) flip_first_bit(slot.rows);
  conclude({&slot, 1}, [&](const Slot&, int /*index*/, int row) {
    std::copy_n(floats(slot.rows, row), hidden.columns, floats(hidden, row));
    return true;
  });
}

void CpuCommunicator::exchange(const Gather& gather, Site site, const Unpack& unpack, CollectiveKind kind) {
  const std::optional<DrillFault> drill = begin_collective(site);
  if (drill == DrillFault::Skip) return;
  const int token_rows = gather.layout->token_rows;
  const int rows = live_rows(*batch_, gather.rows / token_rows) * token_rows;
  std::vector<Slot> slots;
  slots.reserve(gather.layout->ranks());
  for (int tp_rank = 0; tp_rank < gather.layout->ranks(); ++tp_rank) {
    slots.push_back({gather.slot(tp_rank).first_rows(rows), gather.layout->slices[tp_rank],
                     setup_.topology.peers().begin + tp_rank});
  }
  const Slot& own = slots[gather.tp_rank];
  if (drill == DrillFault::NaN) plant_nan(own.rows, *batch_, gather.of_logits, token_rows);
  if (drill == DrillFault::Miscompute) miscompute(own.rows);
  if (slots.size() > 1) write_trailers(own);

  const auto completes = [&](const Slot& slot) { return kind == CollectiveKind::AllGather || &slot == &slots.front(); };
  std::vector<Links::Transfer> sends;
  std::vector<Links::Transfer> receives;
  const Slot* first_received = nullptr;
  for (const Slot& slot : slots) {
    if (&slot == &own) continue;
    if (completes(slot)) sends.push_back({slot.sender, bytes_of(own.rows, gather.rows)});
    if (!completes(own)) continue;
    receives.push_back({slot.sender, bytes_of(slot.rows, gather.rows)});
    if (first_received == nullptr || first_received->columns.empty()) first_received = &slot;
  }
  recorder_.mark_entered(record_);
  if (slots.size() > 1) links_->exchange(sends, receives);
  recorder_.mark_left(record_);

  if (drill == DrillFault::Corrupt && first_received != nullptr) flip_first_bit(first_received->rows);
  conclude(completes(own) ? std::span<const Slot>(slots) : std::span(&own, 1), unpack);
}

CpuCommunicator::Slot CpuCommunicator::transfer_slot(MatrixView hidden, void* staging, int sender) const {
  const int64_t stride = transfer_row_bytes(hidden.columns) / size_of(DType::Float32);
  return {
      {staging, DType::Float32, live_rows(*batch_, hidden.rows), hidden.columns, stride}, {0, hidden.columns}, sender};
}

// Moves to the next record. Returns the drill that is due there, if the rank survives it.
std::optional<DrillFault> CpuCommunicator::begin_collective(Site site) {
  // What follows a skipped collective is garbage, and later stages must be told.
  if (record_ >= 0 && recorder_.announced(record_).entered_ns == 0) faulted_ = true;
  ++record_;
  const std::optional<Drill>& drill = setup_.drill;
  if (!drill || !drill->acts_in(batch_->step) || drill->site != site) return std::nullopt;
  if (drill->fault == DrillFault::Slow) std::this_thread::sleep_for(std::chrono::milliseconds(kDrillDelayMs));
  if (drill->fault == DrillFault::Crash) std::raise(SIGKILL);
  if (drill->fault == DrillFault::Stall) {
    for (;;) ::pause();
  }
  return drill->fault;
}

void CpuCommunicator::write_trailers(const Slot& slot) {
  const auto collective = static_cast<uint32_t>(recorder_.announced(record_).collective);
  pool_.for_each(slot.rows.rows, kInspectionCost * slot.rows.rows * slot.columns.size(), [&](int row, int /*thread*/) {
    const ChecksumTrailer trailer{inspect(slot.rows.row(row), slot.rows.type, slot.columns).digest, collective,
                                  faulted_ ? 1U : 0U};
    std::memcpy(trailer_of(slot.rows, row), &trailer, sizeof trailer);
  });
}

CheckKind CpuCommunicator::check_trailer(const Slot& slot, int row, uint64_t digest) const {
  if (slot.sender == setup_.topology.rank) return CheckKind::Passed;
  ChecksumTrailer trailer{};
  std::memcpy(&trailer, trailer_of(slot.rows, row), sizeof trailer);
  if (trailer.collective != static_cast<uint32_t>(recorder_.announced(record_).collective)) return CheckKind::Mismatch;
  if (trailer.digest != digest) return CheckKind::Diverged;
  return trailer.faulted != 0 ? CheckKind::PeerFault : CheckKind::Passed;
}

// Checks and unpacks every live row, and completes the record.
void CpuCommunicator::conclude(std::span<const Slot> slots, const Unpack& unpack) {
  struct Result {
    uint64_t digest = 0;
    uint32_t check = 0;
  };
  const int rows = slots.front().rows.rows;
  std::vector<Result> results(rows);
  pool_.for_each(rows, kInspectionCost * rows * slots.back().columns.end, [&](int row, int /*thread*/) {
    Result& result = results[row];
    for (int index = 0; index < std::ssize(slots); ++index) {
      const Slot& slot = slots[index];
      const Inspection seen = inspect(slot.rows.row(row), slot.rows.type, slot.columns);
      CheckKind kind = check_trailer(slot, row, seen.digest);
      if (unpack(slot, index, row)) {
        result.digest += seen.digest;
        if (!seen.finite) kind = std::max(kind, CheckKind::NonFinite);
      }
      if (kind != CheckKind::Passed) result.check = std::max(result.check, check_word(kind, slot.sender));
    }
  });

  Result total;
  for (const Result& result : results) total = {total.digest + result.digest, std::max(total.check, result.check)};
  faulted_ = faulted_ || check_kind(total.check) >= CheckKind::PeerFault;
  recorder_.mark_result(record_, total.digest, total.check);
}

}  // namespace lockstep::cpu
