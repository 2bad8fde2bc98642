#include "ui/item_models/incident_list.h"

#include <QClipboard>
#include <QGuiApplication>

#include "engine/base/overloaded.h"
#include "engine/diagnosis/incidents/incident.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

constexpr size_t kMostCases = 20;

std::vector<RankStatus> statuses_of(const JobState& job) {
  std::vector<RankStatus> statuses;
  for (const RankState& rank : job.ranks) {
    if (rank.status) statuses.push_back(*rank.status);
  }
  return statuses;
}

Incident incident_of(const JobState& job) {
  // A controller on a host writes its files there.
  if (std::error_code absent; job.incident && std::filesystem::exists(*job.incident, absent)) {
    return load_incident(*job.incident);
  }
  if (!job.plan || !job.verdict) throw bad_input("The job has no verdict on its ranks.");
  Incident incident{.program = "Lockstep " LOCKSTEP_VERSION,
                    .time = QDateTime::currentDateTimeUtc().toString(Qt::ISODate).toStdString(),
                    .model = job.options.model,
                    .plan = *job.plan,
                    .verdict = *job.verdict};
  incident.observation.has_work = true;
  for (const RankState& rank : job.ranks) incident.observation.ranks.push_back({rank.status});
  return incident;
}

JobState state_of(const Incident& incident, const std::string& file) {
  JobState job{
      {JobPhase::Ready, halts(incident.verdict) ? JobCondition::Stalled : JobCondition::Sound, incident.verdict, file}};
  job.options.model = incident.model;
  job.adopt(incident.plan);
  for (const RankStatus& status : incident.statuses()) job.ranks.at(status.rank).status = status;
  return job;
}

}  // namespace

IncidentList::IncidentList(Session& session) : session_(session) {
  connect(&session.job, &Job::received, this, &IncidentList::follow);
  connect(&session.job, &Job::launched, this, [this] {
    live_case_.reset();
    show(std::nullopt);
  });
}

const JobState& IncidentList::shown() const { return shown_ ? cases_.at(*shown_).job : session_.job.state(); }

void IncidentList::show(std::optional<size_t> index) {
  shown_ = index;
  Q_EMIT cases_changed();
}

void IncidentList::add(Case found) {
  if (cases_.size() == kMostCases) {
    cases_.pop_front();
    live_case_ = live_case_ > 0U ? std::optional(*live_case_ - 1) : std::nullopt;
  }
  cases_.push_back(std::move(found));
}

void IncidentList::follow(const Event& event) {
  const JobState& job = session_.job.state();
  if (!job.verdict) live_case_.reset();
  if (live_case_ && std::holds_alternative<JobEnded>(event)) show(live_case_);
  if (!job.verdict || job.phase == JobPhase::Stopping || !holds_any_of<JobStatus, RequestVerdict>(event)) return;
  const QString title = verdict_title(*job.verdict);
  if (live_case_ && cases_[*live_case_].title.endsWith(title)) {
    cases_[*live_case_].job = job;
    return;
  }
  add({QTime::currentTime().toString("HH:mm:ss") + " · " + title, job});
  live_case_ = cases_.size() - 1;
  show(std::nullopt);
}

void IncidentList::open(const QString& path) {
  session_.disk.run(
      *this,
      [this, path] {
        const Incident incident = load_incident(path.toStdString());
        const QString when = time_text(QDateTime::fromString(to_qt(incident.time), Qt::ISODate));
        return [this,
                found = Case{when + " · " + verdict_title(incident.verdict), state_of(incident, path.toStdString())}] {
          add(found);
          show(cases_.size() - 1);
          Q_EMIT session_.page_wanted(Page::Diagnose);
        };
      },
      [this](const QString& why) { session_.complain("The incident could not be opened", why); });
}

void IncidentList::copy_report(const JobState& job) {
  session_.disk.run(
      *this,
      [job] { return [text = to_qt(report_text(incident_of(job)))] { QGuiApplication::clipboard()->setText(text); }; },
      [this](const QString& why) { session_.complain("There is no report", why); });
}

void IncidentList::save_incident(const JobState& job, const QString& path) {
  session_.save_file(path,
                     [job](const std::filesystem::path& file) { lockstep::save_incident(incident_of(job), file); });
}

void IncidentList::save_trace(const JobState& job, const QString& path) {
  session_.export_file(path, [job] { return chrome_trace(job.plan.value(), statuses_of(job), job.verdict); });
}

}  // namespace lockstep::ui
