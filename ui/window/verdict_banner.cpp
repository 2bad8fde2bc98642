#include "ui/window/verdict_banner.h"

#include <QAccessible>
#include <QApplication>
#include <QBoxLayout>
#include <QPushButton>
#include <utility>

#include "ui/item_models/incident_list.h"
#include "ui/pages/job_commands.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"

namespace lockstep::ui {

VerdictBanner::VerdictBanner(Session& session, IncidentList& incidents, const JobCommands& commands)
    : session_(session), stop_(make_button(commands.stop)), dismiss_(make_button("Dismiss")) {
  setObjectName("verdict");
  QPushButton* evidence = make_button("Evidence");
  QPushButton* copy = make_button("Copy report");
  confirm_copying(copy);
  for (QPushButton* button : {evidence, copy, make_button(commands.restart), stop_, dismiss_})
    header()->addWidget(button);
  connect(evidence, &QPushButton::clicked, this, [&session, &incidents] {
    if (session.job.state().active()) incidents.show(std::nullopt);
    Q_EMIT session.page_wanted(Page::Diagnose);
  });
  connect(copy, &QPushButton::clicked, this, [&session, &incidents] { incidents.copy_report(session.job.state()); });
  connect(dismiss_, &QPushButton::clicked, &session.job, &Job::dismiss_verdict);
  connect(&session.job, &Job::changed, this, &VerdictBanner::refresh);
}

void VerdictBanner::refresh() {
  const JobState& job = session_.job.state();
  if (!job.verdict) {
    set_status({});
    announced_title_.clear();
    return;
  }
  const QString title = verdict_title(*job.verdict);
  const QString message = to_qt(job.verdict->message);
  const Tone tone = job.halted() ? Tone::Bad : Tone::Warning;
  set_status({Icon::Alert, job.active() ? tone : Tone::Muted, job.active() ? title : "Before the job ended: " + title,
              message});
  stop_->setVisible(job.active());
  dismiss_->setVisible(!job.active() || concerns_one_request(*job.verdict));
  if (std::exchange(announced_title_, title) == title) return;

  QAccessibleEvent alert(this, QAccessible::Alert);
  QAccessible::updateAccessibility(&alert);
  QApplication::alert(this);
  if (!session_.services.notify_desktop) return;
  session_.slow.perform(*this, [notify = session_.services.notify_desktop, title, message] {
    notify(title, message);
  });  // If it fails, the banner says it anyway.
}

}  // namespace lockstep::ui
