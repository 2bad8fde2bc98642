#include "tests/diagnosis/verdicts/simulation.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <span>
#include <utility>

#include "engine/diagnosis/recorder/recorder_pace.h"
#include "tests/diagnosis/verdicts/jobs.h"

namespace lockstep::test {
namespace {

constexpr int kSteps = 6;
constexpr size_t kRecordsInReport = 8;
constexpr double kMaxReportAge = 0.5;
constexpr double kMaxLostSeconds = 8;
constexpr double kWaitingProcessorShare = 0.01;
constexpr int kPromptTokens = 2048;
constexpr double kSlowSeconds = 0.25;
constexpr int kLeastSlowSteps = 3;

}  // namespace

SimulatedJob::SimulatedJob(uint32_t seed, int ranks, FaultKind kind) : random_(seed) {
  std::vector<int> stage_sizes(1 + below(std::min(ranks, ranks > 64 ? 32 : 4)), 1);
  for (size_t placed = stage_sizes.size(); std::cmp_less(placed, ranks); ++placed)
    ++stage_sizes[below(stage_sizes.size())];
  plan_ = plan_of(stage_sizes, below(2) == 0 ? DeviceKind::Cpu : DeviceKind::Cuda, 1);
  plan_.type = DType::BFloat16;
  plan_.max_sequences = 64;
  for (RankPlan& rank : plan_.ranks) rank.decode_bytes = 2'000'000'000;
  processor_share_ = below(3) == 0 ? uniform(0.005, 0.05) : uniform(0.5, 4);
  sends_are_buffered_ = below(2) == 0;
  skip_outcome_ = below(4);
  for (int step = 0; step < kSteps; ++step) heavy_steps_.push_back(below(3) == 0 && kind != FaultKind::Slow);

  int rank = below(ranks);
  if (kind == FaultKind::Corrupt && rank == 0) rank = 1;  // A first stage of one rank receives nothing.
  SimulatedFault fault{kind, rank, choose_site(rank, kind)};
  const std::mt19937 same_history = random_;
  if (kind == FaultKind::Freeze || kind == FaultKind::Kill || kind == FaultKind::Silence) {
    run();
    const std::vector<Passage>& passages = ranks_[rank].passages;
    const auto near =
        std::ranges::find(passages, fault.at.collective, [](const Passage& p) { return p.record.collective; });
    fault.time = below(2) == 0 ? uniform(near->announced - 0.002, near->left) : near->left + uniform(0, 0.001);
  }
  fault_ = fault;
  random_ = same_history;
  run();
}

// The last step is kept free of faults, so that every fault holds the job up.
Record SimulatedJob::choose_site(int rank, FaultKind kind) {
  const int step = kind == FaultKind::Slow ? 1 + below(kSteps - kLeastSlowSteps) : below(kSteps - 1);
  std::vector<Record> sites = collectives_of(plan_, rank, step);
  const bool alone = plan_.stages[plan_.ranks[rank].stage].ranks.size() == 1;
  std::erase_if(sites, [&](const Record& site) {
    if (site.kind == CollectiveKind::Send) return kind == FaultKind::Corrupt;
    return alone && site.kind == CollectiveKind::AllGather && (kind == FaultKind::Corrupt || kind == FaultKind::Cut);
  });
  return sites[below(sites.size())];
}

void SimulatedJob::run() {
  ranks_.assign(plan_.ranks.size(), {});
  for (History& history : ranks_) history.clock_origin_ns = 1 + uint64_t{random_()} * 1'000'000;
  const int64_t steps = fault_.kind == FaultKind::Corrupt ? fault_.at.step + 1 : kSteps;
  bool idle = true;
  for (int64_t step = 0; step < steps; ++step) {
    const double pause = idle ? uniform(1, 1000) : uniform(0, 0.002);
    idle = step + 1 == steps || below(4) == 0;
    run_step(step, unless_down(plan_.leader(), ranks_[plan_.leader()].free + pause), idle);
  }
}

void SimulatedJob::run_step(int64_t step, double start, bool then_idle) {
  std::map<int64_t, std::vector<std::pair<int, Record>>> collectives;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    History& history = ranks_[rank];
    history.free = unless_down(rank, std::max(start, history.free) + uniform(0, 0.001));
    history.phases.emplace_back(history.free, RankPhase::Running);
    for (const Record& record : collectives_of(plan_, rank, step))
      collectives[record.collective].emplace_back(rank, record);
  }
  for (const auto& [number, parts] : collectives) {
    std::vector<int> members;
    for (const auto& [rank, record] : parts) {
      enter(rank, record, heavy_steps_[step]);
      members.push_back(rank);
    }
    leave(members);
  }
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (then_idle || rank != plan_.leader()) ranks_[rank].phases.emplace_back(ranks_[rank].free, RankPhase::Idle);
  }
}

void SimulatedJob::enter(int rank, const Record& record, bool heavy) {
  const bool gpu = plan_.ranks[rank].device.kind == DeviceKind::Cuda;
  const bool opens_step = record.site.kind == SiteKind::Embedding || record.kind == CollectiveKind::Receive;
  const bool slow = fault_.kind == FaultKind::Slow && record.step >= fault_.at.step;
  const bool sets_up = gpu && !slow && (record.step < 2 || opens_step) && below(4) == 0;
  const bool late = slow && rank == fault_.rank && record.site == fault_.at.site;
  const double heavy_limit = !gpu ? 30 : (record.site.kind == SiteKind::Logits ? 0.5 : 3);
  const double busy = uniform(0, sets_up ? 10 : (heavy ? heavy_limit : 0.002)) + (late ? kSlowSeconds : 0);
  double entered = unless_down(rank, ranks_[rank].free + busy);
  if (rank == fault_.rank && record.collective == fault_.at.collective) {
    const FaultKind kind = fault_.kind;
    if (kind == FaultKind::Corrupt || kind == FaultKind::Cut || late) fault_.time = entered;
    if (kind == FaultKind::Stall || kind == FaultKind::Crash || kind == FaultKind::Skip) {
      fault_.time = std::exchange(entered, kNever);
    }
  }
  ranks_[rank].passages.push_back({record, ranks_[rank].phases.back().first, entered, kNever, busy, sets_up});
}

void SimulatedJob::leave(const std::vector<int>& members) {
  double complete = 0;
  for (const int rank : members) complete = std::max(complete, ranks_[rank].passages.back().entered);
  const bool has_faulty_rank = std::ranges::count(members, fault_.rank) > 0;
  for (const int rank : members) {
    Passage& passage = ranks_[rank].passages.back();
    const bool buffered = sends_are_buffered_ && passage.record.kind == CollectiveKind::Send;
    const double left = (buffered ? passage.entered : complete) + uniform(0, 0.001);
    // What a rank has not sent when it goes down never arrives.
    const bool starved = below(2) == 0 && has_faulty_rank && !buffered && unless_down(fault_.rank, left) == kNever;
    const bool cut = fault_.kind == FaultKind::Cut && passage.record.collective == fault_.at.collective && !buffered;
    ranks_[rank].free = passage.left = starved || cut ? kNever : unless_down(rank, left);
  }
}

double SimulatedJob::unless_down(int rank, double time) const {
  const bool runs_on = fault_.kind == FaultKind::Corrupt || fault_.kind == FaultKind::Cut ||
                       fault_.kind == FaultKind::Silence || fault_.kind == FaultKind::Slow;
  return !runs_on && rank == fault_.rank && time > fault_.time ? kNever : time;
}

std::vector<double> SimulatedJob::moments() const {
  std::vector<double> times{0};
  for (const History& history : ranks_) {
    for (const Passage& passage : history.passages)
      times.insert(times.end(), {passage.announced, passage.entered, passage.left});
  }
  std::erase(times, kNever);
  std::ranges::sort(times);
  return times;
}

RankStatus SimulatedJob::status_at(int rank, double time) const {
  const History& history = ranks_[rank];
  RankStatus status{.rank = rank};
  RecorderSnapshot& recorder = status.recorder;
  double moved = 0;
  for (const auto& [since, phase] : history.phases) {
    if (since > time) break;
    recorder.phase = phase;
    moved = since;
  }
  size_t end = 0;
  while (end < history.passages.size() && history.passages[end].announced <= time) {
    if (history.passages[end++].left > time) break;
  }
  const auto mark = [&](double when) {
    return when > time ? 0 : history.clock_origin_ns + static_cast<uint64_t>(when * 1e9);
  };
  double busy_until = 0;
  for (size_t index = end - std::min(end, kRecordsInReport); index < end; ++index) {
    const Passage& passage = history.passages[index];
    Record& record = recorder.records.emplace_back(passage.record);
    record.entered_ns = mark(passage.entered);
    record.left_ns = mark(passage.left);
    if (record.entered_ns != 0) {
      moved = std::max(moved, record.left_ns != 0 ? passage.left : passage.entered);
      continue;
    }
    busy_until = moved + passage.busy_seconds;
    const bool frozen_meanwhile = fault_.kind == FaultKind::Freeze && unless_down(rank, busy_until) == kNever;
    recorder.setting_up = passage.sets_up && (time < busy_until || frozen_meanwhile);
    if (passage.sets_up && !recorder.setting_up) moved = busy_until;
  }
  if (end > 0) recorder.step_tokens = is_heavy(recorder.records.back().step) ? kPromptTokens : 1;
  // In other jobs each rank draws its own long times, and so may well be slow.
  if (fault_.kind == FaultKind::Slow) recorder.pace = pace_at(rank, time);
  status.unmoved_seconds = std::max(0.0, time - moved);
  const bool polls = plan_.ranks[rank].device.kind == DeviceKind::Cuda && recorder.phase == RankPhase::Running;
  status.unmoved_cpu_seconds = status.unmoved_seconds * (polls ? 1 : kWaitingProcessorShare) +
                               std::max(0.0, std::min(time, busy_until) - moved) * processor_share_;
  status.asleep_seconds = polls ? 0 : std::max(0.0, time - std::max(moved, busy_until));
  return status;
}

Pace SimulatedJob::pace_at(int rank, double time) const {
  const History& history = ranks_[rank];
  const auto mark = [&](double when) { return history.clock_origin_ns + static_cast<uint64_t>(when * 1e9); };
  const size_t step_size = history.passages.size() / kSteps;
  PaceKeeper keeper;
  if (plan_.ranks[rank].device.kind == DeviceKind::Cpu) keeper.note_host_marks();
  Pace pace;
  for (size_t first = 0; first < history.passages.size(); first += step_size) {
    const std::span step = std::span(history.passages).subspan(first, step_size);
    if (step.back().left > time) break;
    keeper.begin_step(mark(step.front().announced));
    std::vector<Record> records;
    for (const Passage& passage : step) {
      if (passage.sets_up) keeper.excuse_step();
      Record& record = records.emplace_back(passage.record);
      record.entered_ns = mark(passage.entered);
      record.left_ns = mark(passage.left);
    }
    pace = keeper.end_step(records, mark(step.back().left));
  }
  return pace;
}

void SimulatedJob::show_fault(RankStatus& status, double time) const {
  const double since = time - fault_.time;
  if (since <= 0) return;
  const bool is_faulty = status.rank == fault_.rank;
  RecorderSnapshot& recorder = status.recorder;
  const bool dies = fault_.kind == FaultKind::Crash || fault_.kind == FaultKind::Kill;
  if (fault_.kind == FaultKind::Skip) {
    show_skip(status, since);
  } else if (fault_.kind == FaultKind::Corrupt && is_faulty) {
    const Record& last = recorder.records.back();
    if (last.collective == fault_.at.collective && last.left_ns == 0) return;
    recorder.fault = fault_.at;
    recorder.fault->check = check_word(CheckKind::Diverged, status.rank - 1);
    if (recorder.phase == RankPhase::Idle) recorder.phase = RankPhase::Halted;
  } else if (is_faulty && (dies || fault_.kind == FaultKind::Freeze)) {
    status.process = dies ? ProcessState::Exited : ProcessState::Stopped;
    status.heartbeat_age_seconds = status.asleep_seconds = since;
    if (dies) status.exit = ProcessExit{.signal = SIGKILL};
  } else if (dies && plan_.ranks[status.rank].device.kind == DeviceKind::Cpu && recorder.phase == RankPhase::Running) {
    recorder.phase = RankPhase::Halted;
    status.unmoved_seconds = std::min(status.unmoved_seconds, since);
  }
}

// The history is that of a stall, so every peer waits inside the skipped collective.
void SimulatedJob::show_skip(RankStatus& status, double since) const {
  RecorderSnapshot& recorder = status.recorder;
  if (recorder.records.empty() || recorder.records.back().collective != fault_.at.collective) return;
  const std::vector<Record> step = collectives_of(plan_, fault_.rank, fault_.at.step);
  const auto next = std::ranges::find(step, fault_.at.collective + 1, &Record::collective);
  const bool is_paired = next != step.end() && fault_.at.kind == CollectiveKind::AllGather &&
                         recorder.records.back().entered_ns != 0 && skip_outcome_ > 0;
  if (status.rank != fault_.rank && !is_paired) return;
  status.unmoved_seconds = std::min(status.unmoved_seconds, since);
  if (status.rank == fault_.rank) {
    recorder.skipped = fault_.at;
    if (next == step.end()) {
      recorder.phase = RankPhase::Halted;
    } else {
      recorder.records.emplace_back(*next).entered_ns = 1;
    }
  } else if (skip_outcome_ == 1) {
    status.process = ProcessState::Exited;
    status.exit = ProcessExit{.code = 1, .failure = Failure{.message = "The message was truncated."}};
  } else {
    recorder.fault = fault_.at;
    recorder.fault->check = check_word(skip_outcome_ == 2 ? CheckKind::Mismatch : CheckKind::Diverged, fault_.rank);
  }
}

JobObservation SimulatedJob::observe(double now, bool lossy) {
  JobObservation seen{.has_work = true};
  seen.ranks.reserve(ranks_.size());
  double age = 0;
  double silence = 0;
  double clock_rate = 1;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (rank % 2 == 0) {
      double lost = lossy && below(ranks_.size()) == 0 ? uniform(0, kMaxLostSeconds) : 0;
      if (fault_.kind == FaultKind::Silence && rank / 2 == fault_.rank / 2) lost = std::max(lost, now - fault_.time);
      const double delay = uniform(0, kMaxReportAge);
      age = std::min(now, lost + delay);
      silence = std::min(age, lost + uniform(0, delay));
      clock_rate = uniform(0.999, 1.001);
    }
    RankStatus status = status_at(rank, now - age);
    status.heartbeat_age_seconds = uniform(0, processor_share_ < 0.5 ? 0.9 : 0.1);
    show_fault(status, now - age);
    for (double* seconds : {&status.unmoved_seconds, &status.asleep_seconds, &status.heartbeat_age_seconds}) {
      *seconds *= clock_rate;
    }
    seen.ranks.push_back({std::move(status), silence});
  }
  return seen;
}

}  // namespace lockstep::test
