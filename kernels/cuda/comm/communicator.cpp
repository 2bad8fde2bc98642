#include "kernels/cuda/comm/communicator.h"

#include <atomic>
#include <csignal>

#include "engine/base/error.h"
#include "kernels/cuda/comm/drill.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

// A kernel cannot end its process, and the main thread may be held up inside a launch.
std::jthread die_when_set(int* flag) {
  return std::jthread([flag](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (std::atomic_ref(*flag).load() != 0) std::raise(SIGKILL);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

/// The first element of the first slot with any, among this rank's own or among the others. Null if there is none.
std::byte* first_element(const Slots& slots, int own_tp_rank, bool own) {
  for (int tp_rank = 0; tp_rank < slots.tp_size; ++tp_rank) {
    if ((tp_rank == own_tp_rank) == own && (slots.by_token || slots.bounds[tp_rank] < slots.bounds[tp_rank + 1])) {
      return slots.data + int64_t{tp_rank} * slots.rows * slots.row_bytes;
    }
  }
  return nullptr;
}

std::span<std::byte> first_slot(const Slots& slots) { return {slots.data, slots.data + slots.rows * slots.row_bytes}; }

}  // namespace

CudaCommunicator::CudaCommunicator(const BackendSetup& setup, Recorder& recorder, Stream& stream, const StepView& step)
    : topology_(setup.topology),
      drill_(setup.drill),
      records_(!setup.skips_recording),
      shares_device_(setup.shares_device),
      gather_key_(setup.gather_key),
      recorder_(recorder),
      stream_(stream) {
  if (!records_ && topology_.ranks() > 1) throw bad_input("Only a job of one rank can run without its recorder.");
  if (topology_.peers().size() > kMaxStageGpus) {
    throw bad_input("A stage may have {} GPUs, not {}. Use more stages.", kMaxStageGpus, topology_.peers().size());
  }
  const std::span<Record> ring = recorder.ring();
  check(cudaHostRegister(ring.data(), ring.size_bytes(), cudaHostRegisterMapped), "map the flight recorder");
  ring_.reset(ring.data());
  void* on_device = nullptr;
  check(cudaHostGetDevicePointer(&on_device, ring.data(), 0), "map the flight recorder");
  recorder_view_ = {step, static_cast<Record*>(on_device), accumulators_.get(), faulted_.get()};
  if (drill_ && drill_->fault == DrillFault::Crash) crash_watch_ = die_when_set(drill_reached_.get());
}

void CudaCommunicator::join(Rendezvous& rendezvous, Links& links) {
  if (topology_.peers().size() > 1) nccl_.emplace(topology_, gather_key_, rendezvous, stream_);
  if (topology_.tp_rank() == 0) transfers_.emplace(links, recorder_, stream_);
}

void CudaCommunicator::check_health() const {
  if (nccl_) nccl_->check_health();
}

Slots CudaCommunicator::slots_of(const Gather& gather, Site site, std::span<const Range> bounds) {
  const GatherLayout& layout = *gather.layout;
  Slots slots{.data = static_cast<std::byte*>(gather.slots),
              .type = layout.type,
              .row_bytes = layout.row_bytes(),
              .rows = gather.rows,
              .columns = layout.columns(),
              .record = collectives_++,
              .first_sender = topology_.peers().begin,
              .has_trailers = layout.ranks() > 1,
              .of_logits = gather.of_logits,
              .token_rows = layout.token_rows,
              .recorded = records_ && fault_at(site) != DrillFault::Skip,
              .tp_size = layout.ranks()};
  for (int tp_rank = 0; tp_rank < slots.tp_size; ++tp_rank) slots.bounds[tp_rank + 1] = bounds[tp_rank].end;
  return slots;
}

Slots CudaCommunicator::transfer_slots(MatrixView hidden, Site site, void* staging, int sender) {
  return {.data = static_cast<std::byte*>(staging),
          .row_bytes = transfer_row_bytes(hidden.columns),
          .rows = hidden.rows,
          .columns = hidden.columns,
          .record = collectives_++,
          .first_sender = sender,
          .has_trailers = true,
          .recorded = fault_at(site) != DrillFault::Skip,
          .bounds = {0, hidden.columns}};
}

bool CudaCommunicator::begin_step(int64_t step) { return drilled_ = drill_ && drill_->acts_in(step); }

std::optional<DrillFault> CudaCommunicator::fault_at(Site site) const {
  return drilled_ && drill_ && drill_->site == site ? std::optional(drill_->fault) : std::nullopt;
}

void CudaCommunicator::drill_before(Site site, const Slots& slots, std::byte* own_element) {
  const std::optional<DrillFault> fault = fault_at(site);
  if (!fault || fault == DrillFault::Corrupt) return;
  if ((fault == DrillFault::NaN || fault == DrillFault::Miscompute) && own_element == nullptr) return;
  finish({});
  run_drill(stream_, recorder_view_, *fault, slots, own_element, drill_reached_.get());
}

void CudaCommunicator::drill_after(Site site, const Slots& slots, std::byte* received_element) {
  if (fault_at(site) != DrillFault::Corrupt || received_element == nullptr) return;
  run_drill(stream_, recorder_view_, DrillFault::Corrupt, slots, received_element, drill_reached_.get());
}

void CudaCommunicator::exchange(const Slots& slots, Site site, CollectiveKind kind) {
  const int tp_rank = topology_.tp_rank();
  drill_before(site, slots, first_element(slots, tp_rank, true));
  if (!slots.has_trailers || !slots.recorded) return;
  write_trailers(stream_, recorder_view_, slots, tp_rank);
  if (nccl_ && kind == CollectiveKind::AllGather) nccl_->all_gather(slots.data, slots.rows * slots.row_bytes);
  if (nccl_ && kind == CollectiveKind::Gather) nccl_->gather_to_first(slots.data, slots.rows * slots.row_bytes);
  drill_after(site, slots, first_element(slots, tp_rank, false));
}

void CudaCommunicator::finish(Unpacking unpacking) {
  unpacking.passed = std::exchange(passed_, {});
  unpack(stream_, recorder_view_, unpacking);
}

MatrixView CudaCommunicator::gather(const Gather& slices, Site site, MatrixView whole) {
  return complete(slices, site, whole, CollectiveKind::AllGather);
}

MatrixView CudaCommunicator::gather_to_first(const Gather& slices, Site site, MatrixView whole) {
  if (slices.tp_rank == 0) return complete(slices, site, whole, CollectiveKind::Gather);
  Slots slots = slots_of(slices, site, slices.layout->slices);
  exchange(slots, site, CollectiveKind::Gather);
  // It has only its own slot to inspect.
  slots.data = static_cast<std::byte*>(slices.own_slot().data);
  slots.first_sender = topology_.rank;
  slots.tp_size = 1;
  slots.bounds[0] = slices.layout->slices[slices.tp_rank].begin;
  slots.bounds[1] = slices.layout->slices[slices.tp_rank].end;
  finish({slots});
  return {};
}

MatrixView CudaCommunicator::complete(const Gather& slices, Site site, MatrixView whole, CollectiveKind kind) {
  const Slots slots = slots_of(slices, site, slices.layout->slices);
  exchange(slots, site, kind);
  if (slots.has_trailers) {
    finish({.slots = slots, .target = whole});
    return whole;
  }
  finish({});
  passed_ = slots;
  return slices.own_slot();
}

void CudaCommunicator::gather_and_add(const Gather& update, Site site, const Residual& residual) {
  const Slots slots = slots_of(update, site, update.layout->slices);
  exchange(slots, site);
  finish(adding(slots, residual));
}

void CudaCommunicator::gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                                         MatrixView hidden) {
  Slots slots = slots_of(candidates, site, vocabularies);
  slots.by_token = true;
  exchange(slots, site);
  finish({slots, Combine::Select, hidden});
}

void CudaCommunicator::on_host(std::function<void()> HostWork::* when, std::function<void()> work) {
  if (deferred_ == nullptr) return work();
  deferred_->*when = std::move(work);
}

void CudaCommunicator::send(MatrixView hidden, Site site, void* staging) {
  const Slots slots = transfer_slots(hidden, site, staging, topology_.rank);
  copy_rows(stream_, {staging, hidden.type, hidden.rows, hidden.columns, slots.row_bytes / size_of(hidden.type)},
            hidden);
  drill_before(site, slots, slots.data);
  if (!slots.recorded) return;
  write_trailers(stream_, recorder_view_, slots, 0);
  finish({slots});
  on_host(&HostWork::after, [this, slots] {
    if (transfers_) transfers_->prepare_send(first_slot(slots));
  });
}

void CudaCommunicator::receive(MatrixView hidden, Site site, void* staging) {
  const Slots slots = transfer_slots(hidden, site, staging, topology_.stages[topology_.stage() - 1].begin);
  // Only copies of weights come before it in a step.
  on_host(&HostWork::before, [this, slots, site] {
    drill_before(site, slots, nullptr);
    if (!slots.recorded) return;
    // A kernel would take a shared GPU from the stage at work, and each switch between processes costs 0.15 ms.
    const bool is_marked = shares_device_ && !fault_at(site) && recorder_.mark_entered_for_device(slots.record);
    if (!is_marked) mark_entered(stream_, recorder_view_, slots.record);
    if (transfers_) transfers_->receive(first_slot(slots));
  });
  if (!slots.recorded) return;
  if (nccl_) nccl_->broadcast_from_first(slots.data, slots.rows * slots.row_bytes);
  drill_after(site, slots, slots.data);
  finish({.slots = slots, .target = hidden});
}

void CudaCommunicator::end_step() {
  finish({});
  const int collectives = std::exchange(collectives_, 0);
  if (records_) publish_digests(stream_, recorder_view_, collectives);
}

void CudaCommunicator::conclude_step() {
  if (transfers_) transfers_->finish_send();
}

}  // namespace lockstep::cuda
