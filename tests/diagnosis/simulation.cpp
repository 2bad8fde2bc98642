#include "tests/diagnosis/simulation.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <utility>

#include "tests/diagnosis/jobs.h"

namespace lockstep::test {
namespace {

constexpr int kSteps = 6;
constexpr double kMaxReportAge = 0.5;
constexpr double kWaitingProcessorShare = 0.01;

}  // namespace

SimulatedJob::SimulatedJob(uint32_t seed, FaultKind kind) : random_(seed) {
  std::vector<int> stage_sizes(1 + below(3));
  for (int& size : stage_sizes) size = 1 + below(4);
  plan_ = plan_of(stage_sizes, below(2) == 0 ? DeviceKind::Cpu : DeviceKind::Cuda, 1);
  processor_share_ = below(3) == 0 ? 0.05 : uniform(0.5, 4);
  sends_are_buffered_ = below(2) == 0;

  // The last step is kept free of faults, so that every fault holds the job up.
  const int rank = below(plan_.ranks.size());
  const std::vector<Record> sites = collectives_of(plan_, rank, below(kSteps - 1));
  SimulatedFault fault{kind, rank, sites[below(sites.size())]};
  const std::mt19937 same_history = random_;
  if (kind == FaultKind::Freeze || kind == FaultKind::Kill) {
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

void SimulatedJob::run() {
  ranks_.assign(plan_.ranks.size(), {});
  bool idle = true;
  for (int64_t step = 0; step < kSteps; ++step) {
    const double pause = idle ? uniform(1, 1000) : uniform(0, 0.002);
    idle = step + 1 == kSteps || below(4) == 0;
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
  const bool heavy = below(3) == 0;
  for (const auto& [number, parts] : collectives) {
    std::vector<int> members;
    for (const auto& [rank, record] : parts) {
      enter(rank, record, heavy);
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
  const double heavy_limit = !gpu ? 30 : (record.step == 0 || opens_step ? 10 : 1.5);
  const double busy = uniform(0, heavy ? heavy_limit : 0.002);
  double entered = unless_down(rank, ranks_[rank].free + busy);
  const bool drilled = fault_.kind == FaultKind::Stall || fault_.kind == FaultKind::Crash;
  if (drilled && rank == fault_.rank && record.collective == fault_.at.collective) {
    fault_.time = std::exchange(entered, kNever);
  }
  ranks_[rank].passages.push_back({record, ranks_[rank].phases.back().first, entered, kNever, busy});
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
    const bool starved = below(2) == 0 && has_faulty_rank && !buffered && left > fault_.time;
    ranks_[rank].free = passage.left = starved ? kNever : unless_down(rank, left);
  }
}

double SimulatedJob::unless_down(int rank, double time) const {
  return rank == fault_.rank && time > fault_.time ? kNever : time;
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
  RankStatus status{.rank = rank};
  double moved = 0;
  double busy_until = 0;
  for (const auto& [since, phase] : ranks_[rank].phases) {
    if (since > time) break;
    status.recorder.phase = phase;
    moved = since;
  }
  for (const Passage& passage : ranks_[rank].passages) {
    if (passage.announced > time) break;
    Record& record = status.recorder.records.emplace_back(passage.record);
    record.entered_ns = passage.entered <= time ? 1 : 0;
    record.left_ns = passage.left <= time ? 1 : 0;
    if (record.entered_ns == 0) busy_until = moved + passage.busy_seconds;
    if (record.entered_ns != 0) moved = std::max(moved, record.left_ns != 0 ? passage.left : passage.entered);
    if (record.left_ns == 0) break;
  }
  status.unmoved_seconds = std::max(0.0, time - moved);
  const bool polls = plan_.ranks[rank].device.kind == DeviceKind::Cuda && status.recorder.phase == RankPhase::Running;
  status.unmoved_cpu_seconds = status.unmoved_seconds * (polls ? 1 : kWaitingProcessorShare) +
                               std::max(0.0, std::min(time, busy_until) - moved) * processor_share_;
  return status;
}

std::vector<RankObservation> SimulatedJob::observe(double now) {
  std::vector<RankObservation> seen;
  double age = 0;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (rank % 2 == 0) age = std::min(now, uniform(0, kMaxReportAge));
    RankStatus status = status_at(rank, now - age);
    status.heartbeat_age_seconds = uniform(0, processor_share_ < 0.5 ? 0.9 : 0.1);
    const bool dies = fault_.kind == FaultKind::Crash || fault_.kind == FaultKind::Kill;
    if (const double down = now - age - fault_.time; down > 0 && fault_.kind != FaultKind::Stall) {
      if (rank == fault_.rank) {
        status.process = dies ? ProcessState::Exited : ProcessState::Stopped;
        status.heartbeat_age_seconds = down;
        if (dies) status.exit = ProcessExit{.signal = SIGKILL};
      } else if (dies && plan_.ranks[rank].device.kind == DeviceKind::Cpu &&
                 status.recorder.phase == RankPhase::Running) {
        status.recorder.phase = RankPhase::Halted;
        status.unmoved_seconds = std::min(status.unmoved_seconds, down);
      }
    }
    seen.push_back({status, uniform(0, age)});
  }
  return seen;
}

}  // namespace lockstep::test
