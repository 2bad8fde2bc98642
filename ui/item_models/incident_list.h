#pragma once

#include <QObject>
#include <deque>

#include "ui/state/job/job_state.h"

namespace lockstep::ui {

class Session;

/// A job as it stood at a verdict.
struct Case {
  QString title;
  JobState job;
};

/// Keeps each verdict with its evidence, through its clearing, a restart and the job's end, beside incident files that
/// are opened. One of them is shown, or else the live job.
class IncidentList : public QObject {
  Q_OBJECT

 public:
  explicit IncidentList(Session& session);

  const std::deque<Case>& cases() const { return cases_; }

  /// Nothing for the live job.
  std::optional<size_t> shown_case() const { return shown_; }
  const JobState& shown() const;
  void show(std::optional<size_t> index);

  void open(const QString& path);

  // These take the job's incident file where it can be read, and otherwise what the window has seen.
  void copy_report(const JobState& job);
  void save_incident(const JobState& job, const QString& path);
  void save_trace(const JobState& job, const QString& path);

 Q_SIGNALS:
  void cases_changed();

 private:
  void follow(const Event& event);
  void add(Case found);

  Session& session_;
  std::deque<Case> cases_;
  std::optional<size_t> shown_;
  std::optional<size_t> live_case_;  ///< Of the verdict in force.
};

}  // namespace lockstep::ui
