#include "ui/item_models/log_model.h"

#include <QTime>

#include "engine/base/overloaded.h"
#include "ui/state/job/job.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {
namespace {

QString source_of(const LogLine& line) {
  if (line.rank) return phrase("{} · rank {}", line.host, *line.rank);
  return line.host.empty() ? "console" : to_qt(line.host);
}

}  // namespace

LogModel::LogModel(const Job& job) : TableModel({"Time", "Source", "Message"}) {
  connect(&job, &Job::launched, this, [this, &job] {
    verdict_title_.clear();
    if (job.state().active()) add(phrase("Launching {}.", job.state().options.model), Tone::Accent);
  });
  const Overloaded note{
      [this](const LogLine& line) { add(to_qt(line.text), Tone::Text, source_of(line), line.rank); },
      [this](const HostCheck& check) {
        add(check_text(check), check.outcome == CheckOutcome::Passed ? Tone::Muted : Tone::Warning, to_qt(check.host));
      },
      [this](const JobPlanned& planned) {
        for (const std::string& text : planned.plan.notes) add(to_qt(text), Tone::Warning);
      },
      [this, &job](const JobReady& ready) {
        add("Ready: " + job_shape(job.state()), Tone::Good);
        for (const std::string& text : ready_notes(ready)) add(to_qt(text), Tone::Warning);
      },
      [this](const JobRestarting& restart) {
        verdict_title_.clear();
        add(to_qt(restart.sentence()), Tone::Accent);
      },
      [this, &job](const JobStatus&) { note_verdict(job); },
      [this, &job](const RequestVerdict&) { note_verdict(job); },
      [this](const RequestFailed& failed) { add(to_qt(failed.failure.message), Tone::Bad); },
      [this, &job](const JobEnded& end) {
        if (end.failure) add(to_qt(end.failure->message), Tone::Bad);
        const Status status = job_status(job.state());
        add(status.word + ". " + status.detail, status.tone);
      },
      [](const auto&) {},
  };
  connect(&job, &Job::received, this, [note](const Event& event) { std::visit(note, event); });
}

void LogModel::note_verdict(const Job& job) {
  const std::optional<Verdict>& verdict = job.state().verdict;
  const QString title = verdict ? verdict_title(*verdict) : QString();
  if (std::exchange(verdict_title_, title) == title) return;
  if (!verdict) {
    add("The verdict has cleared: the job carries on.", Tone::Good);
    return;
  }
  add(to_qt(verdict->message), Tone::Bad);
  for (const std::string& line : verdict->evidence) add(to_qt(line), Tone::Muted);
}

void LogModel::add(const QString& message, Tone tone, const QString& source, std::optional<int> rank) {
  if (pending_.empty()) QMetaObject::invokeMethod(this, &LogModel::flush, Qt::QueuedConnection);
  pending_.push_back({QTime::currentTime().toString("HH:mm:ss"), source, message, tone, rank});
}

QStringList LogModel::tail(int rank, int lines) const {
  QStringList found;
  for (auto entry = rows().rbegin(); entry != rows().rend() && found.size() < lines; ++entry) {
    if (entry->rank == rank) found.push_front(entry->message);
  }
  return found;
}

void LogModel::flush() {
  append_rows(std::exchange(pending_, {}));
  remove_rows(0, rowCount() - kMostEntries);
}

QString LogModel::text(const LogEntry& entry, int column) const {
  if (column == TimeColumn) return entry.time;
  return column == SourceColumn ? entry.source : entry.message;
}

QVariant LogModel::extra(const LogEntry& entry, int column, int role) const {
  return role == Qt::ToolTipRole ? plain_tip(text(entry, column)) : QVariant();
}

}  // namespace lockstep::ui
