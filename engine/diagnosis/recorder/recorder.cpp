#include "engine/diagnosis/recorder/recorder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include <sys/mman.h>

#include "engine/base/error.h"
#include "engine/diagnosis/recorder/recorder_pace.h"

namespace lockstep {
namespace {

template <typename T>
T load(T& value) {
  return std::atomic_ref(value).load(std::memory_order_acquire);
}

template <typename T>
void store(T& target, T value) {
  std::atomic_ref(target).store(value, std::memory_order_release);
}

// `left_ns` is read first, so that a copy never shows a collective as left but not entered.
Record copy_of(Record& shared) {
  Record record{shared.collective, shared.step, shared.bytes, shared.site, shared.kind};
  record.left_ns = load(shared.left_ns);
  record.entered_ns = load(shared.entered_ns);
  record.check = load(shared.check);
  record.digest = load(shared.digest);
  return record;
}

uint64_t now_ns() { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

// A value too large for one store. The writer fills the copy that readers are not pointed at.
template <typename T>
struct Kept {
  std::array<T, 2> copies;
  int64_t count;

  void keep(const T& value) {
    copies[(count + 1) % 2] = value;
    store(count, count + 1);
  }
  std::optional<T> read() {
    for (int64_t seen = load(count); seen > 0; seen = load(count)) {
      const T value = copies[seen % 2];
      if (load(count) == seen) return value;
    }
    return std::nullopt;
  }
};

/// A Decay, without pointers.
struct SharedDecay {
  std::array<char, 128> tensor;
  std::optional<Site> site;
  int64_t first_step;
  int64_t last_step;
  double seconds;
};

}  // namespace

struct Recorder::Shared {
  std::array<Record, kRecorderCapacity> ring;
  int64_t step_begin;  // Both count all records ever announced.
  int64_t step_end;
  RankPhase phase;
  std::array<int64_t, static_cast<size_t>(Gauge::Count)> gauges;
  Kept<Record> fault;
  Kept<Record> nonfinite;
  Kept<Record> skipped;
  Kept<Pace> pace;
  Kept<SharedDecay> decay;
  bool last_step_met_nonfinite;

  Record& at(int64_t serial) { return ring[serial % kRecorderCapacity]; }
  int64_t& gauge(Gauge which) { return gauges[static_cast<size_t>(which)]; }

  /// Where a rank stands in a step: inside the last collective that it has entered, or else before the next.
  int64_t position(int64_t begin, int64_t end) {
    for (int64_t serial = end - 1; serial >= begin; --serial) {
      if (load(at(serial).entered_ns) == 0) continue;
      return load(at(serial).left_ns) != 0 && serial + 1 < end ? serial + 1 : serial;
    }
    return begin;
  }

  std::optional<Record> first_unmarked(int64_t begin, int64_t end) {
    for (int64_t serial = begin; serial < end; ++serial) {
      if (load(at(serial).entered_ns) == 0) return copy_of(at(serial));
    }
    return std::nullopt;
  }
};

std::string_view to_string(RankPhase phase) {
  constexpr std::array kNames{"starting", "loading", "joining", "idle", "running", "halted"};
  return kNames.at(static_cast<size_t>(phase));
}

Recorder::Recorder() : memory_(::memfd_create("lockstep-recorder", MFD_CLOEXEC)) {
  if (!memory_ || ::ftruncate(memory_.get(), sizeof(Shared)) != 0)
    throw system_error("Cannot create a flight recorder");
  map();
}

Recorder::Recorder(UniqueFd inherited) : memory_(std::move(inherited)) { map(); }

Recorder::~Recorder() { ::munmap(shared_, sizeof(Shared)); }

void Recorder::map() {
  void* address = ::mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0);
  if (address == MAP_FAILED) throw system_error("Cannot map the flight recorder");
  shared_ = static_cast<Shared*>(address);
  pace_ = std::make_unique<PaceKeeper>();
}

RecorderSnapshot Recorder::snapshot(int max_records) const {
  const auto taken_ns = static_cast<int64_t>(now_ns());  // First, so that a delay here does not count against the rank.
  RecorderSnapshot seen{.phase = load(shared_->phase),
                        .heartbeat = load(shared_->gauge(Gauge::Heartbeat)),
                        .loaded_bytes = load(shared_->gauge(Gauge::LoadedBytes)),
                        .kv_tokens_used = load(shared_->gauge(Gauge::KvTokensUsed)),
                        .fault = shared_->fault.read(),
                        .nonfinite = shared_->nonfinite.read(),
                        .preemptions = load(shared_->gauge(Gauge::Preemptions)),
                        .setting_up = load(shared_->gauge(Gauge::SettingUp)) != 0,
                        .sending = load(shared_->gauge(Gauge::Sending)) != 0,
                        .step_tokens = load(shared_->gauge(Gauge::StepTokens)),
                        .step_pairs = load(shared_->gauge(Gauge::StepPairs)),
                        .pace = shared_->pace.read().value_or(Pace{})};
  if (const int64_t since_ns = load(shared_->gauge(Gauge::CheckingSince)); since_ns != 0) {
    seen.checking_seconds = static_cast<double>(std::max<int64_t>(taken_ns - since_ns, 0)) * 1e-9;
  }
  if (const std::optional<SharedDecay> decay = shared_->decay.read()) {
    const std::string tensor(decay->tensor.begin(), std::ranges::find(decay->tensor, '\0'));
    seen.decay = Decay{tensor, decay->site, decay->first_step, decay->last_step, decay->seconds};
  }
  // The writer stays a whole step away from what is read here, unless it announces two more meanwhile.
  int64_t end = 0;
  do {
    end = load(shared_->step_end);
    const int64_t begin = load(shared_->step_begin);
    const int64_t current = shared_->position(begin, end);
    seen.skipped = shared_->skipped.read();
    if (!seen.skipped) seen.skipped = shared_->first_unmarked(begin, current);
    seen.records.clear();
    const int64_t oldest = std::max({int64_t{0}, current + 1 - max_records, end - kRecorderCapacity / 2});
    for (int64_t serial = oldest; serial <= current && serial < end; ++serial) {
      seen.records.push_back(copy_of(shared_->at(serial)));
    }
    // A step that hangs after a failed check is never concluded.
    for (int64_t serial = begin; serial < end && !seen.fault; ++serial) {
      Record& record = shared_->at(serial);
      if (check_kind(load(record.check)) >= CheckKind::PeerFault) seen.fault = copy_of(record);
    }
  } while (load(shared_->step_end) != end);
  return seen;
}

void Recorder::set_phase(RankPhase phase) { store(shared_->phase, phase); }

void Recorder::set(Gauge gauge, int64_t value) {
  if (gauge == Gauge::SettingUp) pace_->excuse_step();
  store(shared_->gauge(gauge), value);
}

void Recorder::add(Gauge gauge, int64_t amount) { std::atomic_ref(shared_->gauge(gauge)).fetch_add(amount); }

void Recorder::announce(std::span<const Record> collectives) {
  if (collectives.size() > kRecorderCapacity / 2) {
    throw bad_input("A step of {} collectives is more than the recorder's {}. Use more stages.", collectives.size(),
                    kRecorderCapacity / 2);
  }
  const int64_t begin = shared_->step_end;
  int64_t end = begin;
  for (const Record& record : collectives) shared_->at(end++) = record;
  store(shared_->step_end, end);
  store(shared_->step_begin, begin);
  pace_->begin_step(now_ns());
}

void Recorder::note_size(int tokens, int64_t attention_pairs) {
  set(Gauge::StepTokens, tokens);
  set(Gauge::StepPairs, attention_pairs);
}

void Recorder::note_decay(const Decay& decay) {
  SharedDecay shared{{}, decay.site, decay.first_step, decay.last_step, decay.seconds};
  const size_t length = std::min(decay.tensor.size(), shared.tensor.size());
  decay.tensor.copy(shared.tensor.data(), length, decay.tensor.size() - length);
  shared_->decay.keep(shared);
}

Record& Recorder::of_step(int index) const { return shared_->at(shared_->step_begin + index); }

const Record& Recorder::announced(int index) const { return of_step(index); }

void Recorder::mark_entered(int index) {
  pace_->note_host_marks();
  store(of_step(index).entered_ns, now_ns());
}

void Recorder::mark_left(int index) { store(of_step(index).left_ns, now_ns()); }

void Recorder::mark_result(int index, uint64_t digest, uint32_t check) {
  store(of_step(index).digest, digest);
  store(of_step(index).check, check);
}

std::span<Record> Recorder::ring() { return shared_->ring; }

int Recorder::first_of_step() const { return static_cast<int>(shared_->step_begin % kRecorderCapacity); }

bool Recorder::mark_entered_for_device(int index) {
  constexpr uint64_t kLittleDriftNs = 1'000'000'000;
  const uint64_t elapsed_ns = now_ns() - concluded_ns_;
  if (last_left_ns_ == 0 || elapsed_ns > kLittleDriftNs) return false;
  store(of_step(index).entered_ns, last_left_ns_ + elapsed_ns);
  return true;
}

bool Recorder::conclude_step() {
  std::vector<Record> records;
  records.reserve(shared_->step_end - shared_->step_begin);
  bool finite = true;
  for (int64_t serial = shared_->step_begin; serial < shared_->step_end; ++serial) {
    const Record& record = records.emplace_back(copy_of(shared_->at(serial)));
    const CheckKind kind = check_kind(record.check);
    if (kind == CheckKind::NonFinite && std::exchange(finite, false)) {
      // Later chunks of a prompt may be in flight already. They inherit the NaN, and must not hide where it arose.
      const bool may_inherit = record.site.reads_cache() || record.kind == CollectiveKind::Receive;
      if (!may_inherit || !shared_->last_step_met_nonfinite) shared_->nonfinite.keep(record);
    }
    if (kind >= CheckKind::PeerFault && shared_->fault.count == 0) shared_->fault.keep(record);
  }
  shared_->last_step_met_nonfinite = !finite;
  concluded_ns_ = now_ns();
  last_left_ns_ = records.empty() ? 0 : records.back().left_ns;

  // A step without any mark was not recorded.
  const auto unmarked = std::ranges::count(records, uint64_t{0}, &Record::entered_ns);
  if (unmarked == 0 && !records.empty()) shared_->pace.keep(pace_->end_step(records, now_ns()));
  if (unmarked > 0 && unmarked < std::ssize(records) && shared_->skipped.count == 0) {
    shared_->skipped.keep(*std::ranges::find(records, uint64_t{0}, &Record::entered_ns));
  }
  return shared_->fault.count == 0 && shared_->skipped.count == 0;
}

}  // namespace lockstep
