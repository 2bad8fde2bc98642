#include "ui/pages/launch_page.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QTableView>

#include "engine/base/units.h"
#include "ui/models/job.h"
#include "ui/models/text.h"
#include "ui/pages/cluster_page.h"
#include "ui/pages/job_form.h"
#include "ui/widgets/rank_views.h"

namespace lockstep::ui {
namespace {

Status failure_status(const JobState& job) {
  if (job.plan && job.plan->misfit) return {Icon::Cross, Tone::Bad, "The job does not fit", to_qt(*job.plan->misfit)};
  if (job.end && job.end->failure)
    return {Icon::Cross, Tone::Bad, "The launch failed", to_qt(job.end->failure->message)};
  return {};
}

Status notes_status(const JobState& job) {
  if (!job.plan || job.plan->notes.empty()) return {};
  QStringList notes;
  for (const std::string& note : job.plan->notes) notes.push_back(to_qt(note));
  return {Icon::Info, Tone::Accent, "About this plan", notes.join('\n')};
}

QString plan_summary(const JobPlan& plan) {
  return phrase("{} · {} · context {} · KV cache for {} tokens", to_string(plan.type),
                counted(plan.stages.size(), "stage"), format_count(plan.context), format_count(plan.kv_tokens));
}

}  // namespace

LaunchPage::LaunchPage(Job& job, RankModel& ranks, ClusterPage& cluster, const JobOptions& given, QMenu& menu)
    : job_(job),
      cluster_(cluster),
      launch_(menu.addAction("&Launch", QKeySequence("Ctrl+R"), this, &LaunchPage::launch)),
      form_(new JobForm(given, cluster)),
      obstacle_(make_paragraph({}, "caption")),
      failure_(new Notice),
      notes_(new Notice),
      empty_card_(new Card({})),
      hosts_card_(new Card("Hosts")),
      plan_card_(new Card("Plan")),
      host_table_(make_host_progress_table(hosts_)) {
  failure_->setObjectName("launch failure");
  notes_->setObjectName("plan notes");
  obstacle_->setObjectName("launch obstacle");
  QPushButton* button = make_button(launch_, "primary");
  button->setMinimumHeight(36);
  form_->body()->addWidget(obstacle_);
  form_->body()->addWidget(button);
  form_->setFixedWidth(fontMetrics().horizontalAdvance("HuggingFaceTB/SmolLM2-135M-Instruct") + 96);
  setFocusProxy(form_);

  auto* layout = new QHBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(kGap);
  layout->addWidget(form_);
  layout->addLayout(make_progress_column(ranks), 1);

  connect(form_, &JobForm::changed, this, &LaunchPage::refresh_launch_action);
  connect(&job, &Job::changed, this, &LaunchPage::refresh_progress);
  connect(&job, &Job::received, this, [this](const Event& event) {
    if (const auto* question = std::get_if<HostKeyQuestion>(&event)) ask_about_key(question->key);
  });
  refresh_progress();
}

QLayout* LaunchPage::make_progress_column(RankModel& ranks) {
  empty_card_->body()->addWidget(
      new Placeholder(Icon::Play, "Run a model",
                      "Press Launch to start it on this computer, or list your machines on the Cluster page first.\n"
                      "Progress and each rank's share of memory will appear here."),
      1);
  host_table_->horizontalHeader()->hide();
  hosts_card_->body()->addWidget(host_table_);
  hosts_card_->body()->addStretch();
  plan_card_->body()->addWidget(make_plan_table(ranks), 1);
  plan_card_->body()->addWidget(make_plan_legend(ranks));

  auto* column = new QVBoxLayout;
  column->setSpacing(kGap);
  column->addWidget(failure_);
  column->addWidget(notes_);
  column->addWidget(hosts_card_);
  column->addWidget(plan_card_, 1);
  column->addWidget(empty_card_, 1);
  return column;
}

void LaunchPage::launch() {
  const auto start = [this] { job_.launch(form_->options()); };
  if (form_->uses_hostfile() && cluster_.modified()) {
    cluster_.save(start);
  } else {
    start();
  }
}

void LaunchPage::ask_about_key(const UnknownHostKey& key) {
  const auto answer = [this, host = key.host](bool trust) {
    return [this, host, trust] { job_.send(AnswerHostKey{host, trust}); };
  };
  key_questions_.push_back(
      ask(this, phrase("Trust the key of {}?", key.host),
          phrase("This host is not among your known hosts. Its {} key has the fingerprint\n\n{}\n\nTrust it only if "
                 "that is the host's own. The key is then added to your known hosts.",
                 key.key_type, key.fingerprint),
          {{"Trust and connect", answer(true)}, {"Do not connect", answer(false)}}));
}

void LaunchPage::refresh_launch_action() {
  const QString obstacle = job_.state().active() ? "Stop the current job to launch another." : form_->obstacle();
  launch_->setText(form_->uses_hostfile() && cluster_.modified() ? "Save hostfile and &launch" : "&Launch");
  set_obstacle(launch_, obstacle);
  obstacle_->setText(obstacle);
}

void LaunchPage::refresh_progress() {
  const JobState& job = job_.state();
  refresh_launch_action();
  form_->set_locked(job.active());
  failure_->set_status(failure_status(job));
  notes_->set_status(notes_status(job));

  constexpr int kMostHostsInView = 4;
  hosts_.show(job);
  fit_to_rows(*host_table_, kMostHostsInView);
  hosts_card_->setHidden(job.hosts.empty());
  plan_card_->setHidden(!job.plan && !job.active());
  empty_card_->setHidden(job.plan || job.active());
  plan_card_->set_subtitle(job.plan ? plan_summary(*job.plan) : "Made once every host has been inspected");

  if (job.phase == JobPhase::Launching) return;
  for (const QPointer<QWidget>& question : std::exchange(key_questions_, {})) {
    if (question != nullptr) question->deleteLater();
  }
}

}  // namespace lockstep::ui
