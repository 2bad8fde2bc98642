#include "ui/pages/job_commands.h"

#include <QMenu>
#include <QPointer>
#include <array>
#include <utility>

#include "engine/inference/planner/planner.h"
#include "engine/job/daemon/finder.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/interruption.h"
#include "ui/widgets/picker.h"

namespace lockstep::ui {
namespace {

constexpr int kDrillStep = 12;

constexpr std::array<std::pair<DrillFault, const char*>, 8> kDrills{{
    {DrillFault::Stall, "&Stall a rank"},
    {DrillFault::Crash, "&Crash a rank"},
    {DrillFault::Skip, "S&kip a collective"},
    {DrillFault::Corrupt, "&Flip a bit in transit"},
    {DrillFault::NaN, "Produce a &NaN"},
    {DrillFault::Slow, "S&low a rank down"},
    {DrillFault::Miscompute, "&Miscompute, for an audit to find"},
    {DrillFault::Decay, "Let a weight &decay"},
}};

/// In the middle layer of the selected rank, or else of the last.
Drill make_drill(const JobPlan& plan, std::optional<int> selected, DrillFault fault) {
  const int last = static_cast<int>(plan.ranks.size()) - 1;
  const RankPlan& rank = plan.ranks.at(std::min(selected.value_or(last), last));
  const Range layers = plan.stages.at(rank.stage).layers;
  return {rank.rank, kDrillStep, Site::end_of_layer(layers.begin + (layers.size() / 2)), fault};
}

QString drill_obstacle(Session& session, DrillFault fault) {
  const JobState& job = session.job.state();
  if (job.phase != JobPhase::Ready || !job.plan) return "Launch a model first.";
  if (QString reason = session.conversation.obstacle(); !reason.isEmpty()) return reason;
  try {
    check_drill(make_drill(*job.plan, session.selection.rank(), fault), *job.plan);
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

Pick job_pick(Session& session, const ControllerPlace& place, const JobSummary& job) {
  Pick pick{phrase("{} · {}", job.id, job.options.model),
            phrase("{} · {} · {} · since ", to_string(job.standing), counted(job.ranks, "rank"), place.name()) +
                time_text(QDateTime::fromSecsSinceEpoch(job.started))};
  if (job.standing < JobStanding::Silent) pick.action = [&session, place, job] { session.job.attach(place, job); };
  return pick;
}

}  // namespace

JobCommands::JobCommands(Session& session, const Menus& menus, QWidget* window, std::function<JobOptions()> job_options)
    : QObject(window),
      stop(menus.job.addAction("&Stop job", QKeySequence("Ctrl+."), this, &JobCommands::stop_job)),
      restart(menus.job.addAction("&Restart", QKeySequence("Ctrl+Shift+R"), this, [this] { restart_job({}); })),
      restart_without_suspects(menus.job.addAction("Restart &without the suspect", this,
                                                   [this] { restart_job({.without_suspects = true}); })),
      detach(menus.job.addAction("&Detach", QKeySequence("Ctrl+Shift+D"), &session.job, &Job::detach)),
      attach(menus.job.addAction("&Attach to a running job…", QKeySequence("Ctrl+J"), this, &JobCommands::pick_job)),
      session_(session),
      window_(window),
      job_options_(std::move(job_options)) {
  attach->setIconText("Attach…");
  add_drills(menus.drill);
  connect(&session.job, &Job::changed, this, &JobCommands::refresh);
  connect(&session.selection, &Selection::changed, this, &JobCommands::refresh);
  connect(&session.conversation, &Conversation::turns_changed, this, &JobCommands::refresh);
  connect(&session.conversation, &Conversation::finished, this, &JobCommands::refresh);
  connect(&session.job, &Job::left, this, [this](const QString& id) {
    session_.tell({{Icon::Info, Tone::Accent, "Job " + id + " runs on",
                    "It lasts until it is stopped, here or with `lockstep stop`."},
                   "Attach…",
                   [this] { attach->trigger(); }});
  });
  refresh();
  offer_local_jobs();
}

void JobCommands::stop_job() {
  confirm_interruption(window_, session_.job, Interruption::Stop, [this] { session_.job.stop(); });
}

void JobCommands::restart_job(const RestartJob& order) {
  confirm_interruption(window_, session_.job, Interruption::Restart, [this, order] { session_.job.restart(order); });
}

void JobCommands::run_drill(DrillFault fault) {
  confirm_interruption(window_, session_.job, Interruption::Drill, [this, fault] {
    // The job may have changed while the question stood.
    if (const QString obstacle = drill_obstacle(session_, fault); !obstacle.isEmpty()) {
      return session_.complain("The drill was not run", obstacle);
    }
    drilling_ = true;
    session_.job.restart({.drill = make_drill(session_.job.state().plan.value(), session_.selection.rank(), fault)});
  });
}

void JobCommands::add_drills(QMenu& menu) {
  menu.setToolTipsVisible(true);
  for (const auto& [fault, name] : kDrills) {
    drills_.push_back(menu.addAction(name, this, [this, chosen = fault] { run_drill(chosen); }));
  }
  connect(&session_.job, &Job::received, this, [this](const Event& event) {
    const bool begun = std::holds_alternative<JobRestarting>(event);
    if (!(begun || std::holds_alternative<JobEnded>(event)) || !std::exchange(drilling_, false) || !begun) return;
    const QString length = QString::number(3 * kDrillStep);
    session_.conversation.start_new();
    session_.conversation.ask("Tell me a story.", {{"min-new-tokens", length}, {"max-new-tokens", length}}, true);
    Q_EMIT session_.page_wanted(Page::Playground);
  });
}

void JobCommands::pick_job() {
  std::vector<ControllerPlace> places(1);
  if (session_.hostfile.obstacle().isEmpty() && !session_.hostfile.modified()) {
    const std::optional<std::filesystem::path> ssh_config = job_options_().ssh_config;
    for (const Host& host : session_.hostfile.parsed().hosts) places.push_back({host, ssh_config});
  }
  const QPointer picker(new Picker(window_, "Attach to a running job", "Filter by model or id"));
  picker->set_picks({}, {Icon::Busy, Tone::Accent, "Looking for jobs"});
  picker->open();
  Session& session = session_;
  session.slow.run(
      *picker,
      [&session, picker, places, cancel = session.closing.get_token()] {
        return [&session, picker, found = session.services.find_jobs(places, cancel)] {
          std::vector<Pick> picks;
          QStringList problems;
          for (const JobsFound& place : found) {
            for (const JobSummary& job : place.jobs) picks.push_back(job_pick(session, place.place, job));
            if (place.failure) problems.push_back(to_qt(place.failure->message));
          }
          Status status = picks.empty() ? Status{Icon::Info, Tone::Muted, "No job is running"} : Status{};
          if (!problems.empty()) status = {Icon::Alert, Tone::Warning, "Not every host answered", problems.front()};
          picker->set_picks(std::move(picks), status);
        };
      },
      [picker](const QString& why) { picker->set_picks({}, {Icon::Cross, Tone::Bad, why}); });
}

void JobCommands::offer_local_jobs() {
  session_.slow.run(*this, [this, &services = session_.services, cancel = session_.closing.get_token()] {
    return [this, found = services.find_jobs({ControllerPlace{}}, cancel)] {
      for (const JobsFound& here : found) {
        for (const JobSummary& job : here.jobs) {
          const Pick pick = job_pick(session_, here.place, job);
          if (!job.detached || !pick.action || session_.job.state().active()) continue;
          session_.tell(
              {{Icon::Info, Tone::Accent,
                job.standing == JobStanding::Finished ? "A detached job has finished" : "A detached job is still there",
                pick.title},
               "Attach",
               pick.action});
        }
      }
    };
  });  // Nobody asked, so a failure is not told.
}

void JobCommands::refresh() {
  const JobState& job = session_.job.state();
  const QString no_job = job.active() ? "" : "No job is running.";
  stop->setText(job.phase == JobPhase::Launching && !job.restart ? "&Cancel launch" : "&Stop job");
  set_obstacle(stop, no_job);
  QString no_restart = job.phase == JobPhase::None ? "No job has been launched." : "";
  if (job.phase == JobPhase::Stopping) no_restart = "The job is stopping.";
  if (job.phase == JobPhase::Launching && !job.verdict) no_restart = "The job is still starting.";
  set_obstacle(restart, no_restart);
  const bool has_suspect = job.active() && job.verdict && !job.verdict->ranks.empty();
  set_obstacle(restart_without_suspects, has_suspect ? no_restart : "No rank of a running job is suspected.");
  set_obstacle(detach, job.phase == JobPhase::Stopping ? "The job is stopping." : no_job);
  set_obstacle(attach, job.active() ? "Stop or detach this job first." : "");
  for (qsizetype index = 0; index < drills_.size(); ++index) {
    set_obstacle(drills_[index], drill_obstacle(session_, kDrills.at(index).first));
    if (drills_[index]->isEnabled())
      drills_[index]->setToolTip("Restarts the ranks with this fault, and sends a prompt");
  }
}

}  // namespace lockstep::ui
