#include "engine/cluster/agent/supervised_rank.h"

#include <tuple>

#include "engine/base/overloaded.h"
#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/node_command.h"

namespace lockstep {
namespace {

constexpr int kRecordsInStatus = 32;

/// The log's tail is sent only for a rank that may soon be named, since it would swell every report.
constexpr double kStillSeconds = 0.3;

/// A rank that has given up can still hang on its way out, in a driver's clean-up, and its reason would go untold.
constexpr std::chrono::seconds kExitAfterFailure{5};

/// Changes whenever the rank gets anywhere.
auto position(const RecorderSnapshot& snapshot) {
  const Record last = snapshot.records.empty() ? Record{} : snapshot.records.back();
  return std::tuple(snapshot.phase, snapshot.loaded_bytes, snapshot.setting_up, last.collective, last.entered_ns,
                    last.left_ns);
}

std::vector<std::string> rank_command(int rank) {
  std::vector<std::string> command = rank_wrapper();
  for (std::string& word : node_command({"rank", std::to_string(rank)})) command.push_back(std::move(word));
  return command;
}

}  // namespace

SupervisedRank::SupervisedRank(const RankSpec& spec, bool batch_scheduling, const Secrets& secrets,
                               ControllerLine& controller, JoinHandler on_join)
    : secrets_(secrets),
      controller_(controller),
      on_join_(std::move(on_join)),
      device_(spec.plan.ranks.at(spec.rank).device),
      leads_(spec.rank == spec.plan.leader()),
      stillness_(spec.model_folder, device_.kind == DeviceKind::Cuda) {
  StreamEnds link = make_socket_pair();
  StreamEnds output = make_output_pipe();
  process_ = std::make_unique<ChildProcess>(ChildProcess::Setup{
      .command = rank_command(spec.rank),
      .descriptors = {-1, output.far.get(), output.far.get(), link.far.get(), recorder_.descriptor()},
      .dies_with_parent = true,
      .batch_scheduling = batch_scheduling});
  output_ = std::move(output.near);
  link_ = std::make_unique<Connection>(std::move(link.near));
  link_->send(encode<ToRank>(spec));
  status_.rank = spec.rank;
  status_.process_id = process_->id();
}

void SupervisedRank::add_interests(std::vector<pollfd>& interests) const {
  interests.push_back(link_->interest());
  interests.push_back({output_.get(), POLLIN, 0});
}

bool SupervisedRank::serve() {
  // Asked first, so that all that an ended rank wrote is read before its end is told.
  const std::optional<ExitStatus> exit = exited() ? std::nullopt : process_->exit();
  read_link();
  forward_log(log_.read(read_available(output_)));
  if (failure_ && Clock::now() > failure_time_ + kExitAfterFailure) kill();
  if (!exit) return false;
  forward_log(log_.finish());
  status_.exit = ProcessExit{exit->code, exit->signal, failure_, log_tail()};
  status_.process = ProcessState::Exited;
  last_move_ = Clock::now();
  return true;
}

void SupervisedRank::read_link() {
  const Overloaded handle{[&](const RankStarted& started) { status_.process_id = started.process_id; },
                          [&](const Failure& failure) {
                            failure_ = Failure{failure.kind, secrets_.redact(failure.message)};
                            failure_time_ = Clock::now();
                          },
                          [&](const RankJoined& joined) { on_join_(joined); },
                          [&](const auto& for_controller) { controller_.send(for_controller); }};
  try {
    for (std::string& frame : link_->exchange()) {
      if (is_rank_reported(frame)) {
        controller_.forward(std::move(frame));
      } else {
        std::visit(handle, decode<FromRank>(frame));
      }
    }
  } catch (const Error& damage) {
    handle(to_failure(damage));
    kill();
  }
}

void SupervisedRank::forward_log(const std::vector<std::string>& lines) {
  for (const std::string& written : lines) {
    const std::string line = secrets_.redact(written);
    if (const size_t warning = line.find("NCCL WARN "); warning != std::string::npos)
      status_.nccl_error = line.substr(warning);
    controller_.send_if_room(RankLogged{status_.rank, line});
  }
}

std::vector<std::string> SupervisedRank::log_tail() const {
  std::vector<std::string> lines;
  for (const std::string& line : log_.tail()) lines.push_back(secrets_.redact(line));
  return lines;
}

const RankStatus& SupervisedRank::observe() {
  if (const auto activity = exited() ? std::nullopt : read_activity(status_.process_id)) {
    if (!stillness_.inspects()) status_.process = activity->stopped ? ProcessState::Stopped : ProcessState::Alive;
    cpu_seconds_ = activity->cpu_seconds;
  }
  // The time is taken first: a delay to this process must not count against the rank.
  const Clock::time_point now = Clock::now();
  RecorderSnapshot latest = recorder_.snapshot(kRecordsInStatus);
  if (latest.heartbeat != status_.recorder.heartbeat) last_beat_ = now;
  if (position(latest) != position(status_.recorder)) {
    last_move_ = now;
    cpu_seconds_at_move_ = cpu_seconds_;
  }
  status_.recorder = std::move(latest);
  status_.heartbeat_age_seconds = std::chrono::duration<double>(now - last_beat_).count();
  status_.unmoved_seconds = std::chrono::duration<double>(now - last_move_).count();
  status_.unmoved_cpu_seconds = cpu_seconds_ - cpu_seconds_at_move_;
  stillness_.update(status_);
  const RankPhase phase = status_.recorder.phase;
  const bool suspect = phase == RankPhase::Halted || status_.heartbeat_age_seconds > kStillSeconds ||
                       (phase != RankPhase::Idle && status_.unmoved_seconds > kStillSeconds);
  status_.log_tail = suspect && !exited() ? log_tail() : std::vector<std::string>();
  return status_;
}

}  // namespace lockstep
