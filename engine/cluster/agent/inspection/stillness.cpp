#include "engine/cluster/agent/inspection/stillness.h"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

constexpr double kLateHeartbeatSeconds = 0.2;
constexpr double kComputingShare = 0.3;

// An inspection comes after so long, and again whenever that time has grown by the factor.
constexpr double kAsleepSeconds = 0.5;
constexpr double kUnmovedGpuSeconds = 0.6;
constexpr double kUnmovedCpuSeconds = 4;
constexpr double kRepeatFactor = 5;

constexpr std::chrono::milliseconds kSettlingTime{300};

bool is_late(const RankStatus& status) { return status.heartbeat_age_seconds > kLateHeartbeatSeconds; }

}  // namespace

void Stillness::update(RankStatus& status) {
  const RankPhase phase = status.recorder.phase;
  const bool rests = (phase == RankPhase::Idle || phase == RankPhase::Halted) && !is_late(status);
  const bool watched = status.unmoved_seconds > 0 && !rests && status.process != ProcessState::Exited;
  if (!watched) {
    threads_.forget();
    outdated_ = true;
    inspected_unmoved_ = 0;
    status.stack.clear();
  }
  const bool worked = !watched || has_worked(status);
  last_look_ = Clock::now();
  if (worked) {
    last_work_ = last_look_;
    inspected_asleep_ = 0;
    status.awaited_file.clear();
  }
  cpu_seconds_ = status.unmoved_cpu_seconds;
  status.asleep_seconds = std::chrono::duration<double>(last_look_ - last_work_).count();
  collect(status);
  if (!watched || inspection_ || !is_due(status)) return;
  inspected_asleep_ = status.asleep_seconds;
  inspected_unmoved_ = status.unmoved_seconds;
  outdated_ = false;
  try {
    inspection_.emplace(status.process_id, model_folder_);
  } catch (const Error& error) {
    status.stack = {error.what()};
  }
}

// An inspection wakes the main thread, so for that while a rank that was asleep is awake only if it computes.
bool Stillness::has_worked(const RankStatus& status) {
  const bool stirred = threads_.has_worked(status.process_id);
  const double interval = std::chrono::duration<double>(Clock::now() - last_look_).count();
  const bool computed = status.unmoved_cpu_seconds - cpu_seconds_ >= kComputingShare * std::max(interval, 0.1);
  const bool excused = inspected_asleep_ >= kAsleepSeconds && (inspection_ || last_look_ < settled_);
  return computed || (stirred && !excused);
}

bool Stillness::is_due(const RankStatus& status) const {
  const RecorderSnapshot& recorder = status.recorder;
  const bool inside =
      !recorder.records.empty() && recorder.records.back().entered_ns != 0 && recorder.records.back().left_ns == 0;
  const bool waits_for_peers = inside || recorder.sending || recorder.phase == RankPhase::Joining;
  if (waits_for_peers && !is_late(status)) return false;
  if (status.asleep_seconds >= std::max(kAsleepSeconds, kRepeatFactor * inspected_asleep_)) return true;
  const double first = on_gpu_ && recorder.phase == RankPhase::Running ? kUnmovedGpuSeconds : kUnmovedCpuSeconds;
  return status.unmoved_seconds >= std::max(first, kRepeatFactor * inspected_unmoved_);
}

void Stillness::collect(RankStatus& status) {
  std::optional<Inspection::Findings> found = inspection_ ? inspection_->findings() : std::nullopt;
  if (!found) return;
  inspection_.reset();
  settled_ = Clock::now() + kSettlingTime;
  if (outdated_) return;
  status.stack = std::move(found->stack);
  if (inspected_asleep_ > 0) status.awaited_file = std::move(found->awaited_file);
}

}  // namespace lockstep
