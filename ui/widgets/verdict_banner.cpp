#include "ui/widgets/verdict_banner.h"

#include <QAccessible>
#include <QBoxLayout>
#include <QClipboard>
#include <QDialog>
#include <QGuiApplication>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QScrollBar>

#include "ui/models/job.h"
#include "ui/models/text.h"
#include "ui/models/wording.h"

namespace lockstep::ui {
namespace {

/// Not modal, so that the lanes can be read beside it.
QDialog* make_details_dialog(QWidget* parent, QWidget* details) {
  auto* dialog = new QDialog(parent);
  dialog->setWindowTitle("Evidence and advice");
  dialog->resize(760, 400);
  QPushButton* close = make_button("Close");
  QObject::connect(close, &QPushButton::clicked, dialog, &QDialog::reject);
  auto* layout = new QVBoxLayout(dialog);
  layout->setContentsMargins(16, 14, 16, 14);
  layout->addWidget(details);
  layout->addWidget(close, 0, Qt::AlignRight);
  return dialog;
}

}  // namespace

VerdictBanner::VerdictBanner(Job& job)
    : job_(job), stop_(make_button("Stop")), dismiss_(make_button("Dismiss")), details_(new QPlainTextEdit) {
  setObjectName("verdict");
  QPushButton* evidence = make_button("Evidence and advice");
  QPushButton* copy = make_button("Copy report");
  QPushButton* restart = make_button("Restart");

  for (QPushButton* button : {evidence, copy, restart, stop_, dismiss_}) header()->addWidget(button);

  details_->setAccessibleName("Evidence and advice");
  details_->setProperty("look", "flat");
  details_->setReadOnly(true);
  QDialog* dialog = make_details_dialog(this, details_);

  connect(evidence, &QPushButton::clicked, dialog, [dialog] {
    dialog->show();
    dialog->activateWindow();
  });
  connect(copy, &QPushButton::clicked, this, [this, copy] {
    copy_verdict_report(job_);
    copy->setMinimumWidth(copy->width());
    copy->setText("Copied");
    QTimer::singleShot(1500, copy, [copy] { copy->setText("Copy report"); });
  });
  connect(restart, &QPushButton::clicked, &job, &Job::restart);
  connect(stop_, &QPushButton::clicked, &job, &Job::stop);
  connect(dismiss_, &QPushButton::clicked, &job, &Job::dismiss_verdict);
  connect(&job, &Job::changed, this, &VerdictBanner::refresh);
}

void VerdictBanner::refresh() {
  const JobState& job = job_.state();
  if (!job.verdict) {
    set_status({});
    announced_title_.clear();
    return;
  }
  const QString title = verdict_title(*job.verdict);
  const Tone tone = job.active() ? Tone::Bad : Tone::Muted;
  set_status({Icon::Alert, tone, job.active() ? title : "Before the job ended: " + title, to_qt(job.verdict->message)});
  stop_->setVisible(job.active());
  dismiss_->setVisible(!job.active() || job.verdict->kind == VerdictKind::NonFinite);

  // Waiting times grow while the user reads, which must disturb neither a selection nor the scrolling.
  const QString details = verdict_details(*job.verdict);
  const bool is_new = std::exchange(announced_title_, title) != title;
  if (is_new || (!details_->textCursor().hasSelection() && details != details_->toPlainText())) {
    const int scrolled = details_->verticalScrollBar()->value();
    details_->setPlainText(details);
    details_->verticalScrollBar()->setValue(scrolled);
  }
  if (is_new) {
    QAccessibleEvent alert(this, QAccessible::Alert);
    QAccessible::updateAccessibility(&alert);
  }
}

void copy_verdict_report(const Job& job) {
  const JobState& state = job.state();
  if (state.verdict) QGuiApplication::clipboard()->setText(verdict_report(state, *state.verdict));
}

}  // namespace lockstep::ui
