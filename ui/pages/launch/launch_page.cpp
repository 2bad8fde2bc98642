#include "ui/pages/launch/launch_page.h"

#include <QBoxLayout>
#include <QHeaderView>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <QScrollArea>
#include <QStackedLayout>
#include <QTableView>
#include <algorithm>
#include <map>

#include "engine/inference/planner/speed.h"
#include "ui/pages/cluster/hostfile_card.h"
#include "ui/pages/job_commands.h"
#include "ui/pages/launch/job_form.h"
#include "ui/state/fields/job_fields.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/state/wording.h"
#include "ui/widgets/charts/legend.h"
#include "ui/widgets/charts/plan_picture.h"
#include "ui/widgets/charts/plan_sizes.h"
#include "ui/widgets/charts/rank_views.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/login_questions.h"
#include "ui/widgets/picker.h"

namespace lockstep::ui {
namespace {

constexpr const char* kLastJobKey = "last_job";
constexpr int kPreviewDelayMilliseconds = 250;
constexpr int kMostRowsInView = 4;

Status failure_status(const JobState& job) {
  if (job.plan && job.plan->misfit) return {Icon::Cross, Tone::Bad, "The job does not fit", to_qt(*job.plan->misfit)};
  if (!job.end || !job.end->failure) return {};
  return {Icon::Cross, Tone::Bad, job.model ? "The job was lost" : "The launch failed",
          to_qt(job.end->failure->message)};
}

/// What several hosts say alike is said once.
QStringList warning_lines(const std::vector<HostCheck>& warnings) {
  std::map<std::string, std::vector<const HostCheck*>> alike;
  for (const HostCheck& check : warnings) alike[check.name + check.detail + check.remedy].push_back(&check);
  QStringList lines;
  for (const auto& [text, checks] : alike) {
    HostCheck all = *checks.front();
    if (checks.size() > 1) all.host += " and " + counted(checks.size() - 1, "other host");
    lines.push_back(check_text(all));
  }
  return lines;
}

Status notes_status(const JobState& job) {
  QStringList notes = warning_lines(job.warnings);
  for (const std::string& note : job.plan ? job.plan->notes : std::vector<std::string>{}) notes.push_back(to_qt(note));
  if (notes.empty()) return {};
  const bool warns = std::ranges::count(job.warnings, CheckOutcome::Warning, &HostCheck::outcome) > 0;
  return {Icon::Info, warns ? Tone::Warning : Tone::Accent, "About this plan", notes.join('\n')};
}

QString plan_summary(const JobPlan& plan) {
  return phrase("{} · tuned for {} · estimate{}: {}", describe_formats(plan), to_string(plan.tuned_for),
                plan.is_measured() ? " from measured rates" : "", describe_speed(plan.estimated_tokens_per_second));
}

QString fingerprint(const FieldValues& values, const QString& hostfile_text) {
  return values.keys().join('\n') + values.values().join('\n') + hostfile_text;
}

}  // namespace

LaunchPage::LaunchPage(Session& session, const Menus& menus, HostfileCard& hostfile, const JobCommands& commands)
    : session_(session),
      hostfile_(hostfile),
      preview_(session.services.make_controller, session.secrets),
      launch_(new QAction(this)),
      replan_(new QAction("Refresh the &plan", this)),
      form_(new JobForm(session)),
      obstacle_(make_paragraph({}, "caption")),
      idle_buttons_(new QWidget),
      running_buttons_(new QWidget),
      failure_(new Notice),
      notes_(new Notice),
      hosts_card_(new Card("Hosts")),
      plan_card_(new Card("Plan")),
      host_table_(make_host_progress_table(hosts_)),
      rank_table_(make_plan_table(ranks_, session.selection)),
      picture_(new PlanPicture(ranks_, session.selection)),
      sizes_(new PlanSizes),
      hint_(new Placeholder(Icon::Play, {}, {})),
      plan_or_hint_(new QStackedLayout) {
  launch_->setShortcut(QKeySequence("Ctrl+R"));
  replan_->setIconText("Refresh");
  menus.job.insertActions(menus.job.actions().value(0), {launch_, replan_});
  add_profile_commands(menus.file);
  add_form_footer(commands);
  form_->setFixedWidth(fontMetrics().horizontalAdvance("HuggingFaceTB/SmolLM2-135M-Instruct") + 76);
  setFocusProxy(form_);
  QHBoxLayout* layout = row_of({form_});
  layout->setSpacing(kGap);
  layout->addLayout(make_plan_column(), 1);
  setLayout(layout);

  preview_delay_.setSingleShot(true);
  preview_delay_.setInterval(kPreviewDelayMilliseconds);
  new LoginQuestions(this, preview_.query());
  connect(launch_, &QAction::triggered, this, &LaunchPage::launch);
  connect(replan_, &QAction::triggered, this, [this] {
    Q_EMIT session_.page_wanted(Page::Launch);
    launched_form_.clear();
    preview_.expire();
    update_preview(HostQuery::Manner::Asking);
  });
  connect(&preview_delay_, &QTimer::timeout, this, [this] { update_preview(HostQuery::Manner::Quiet); });
  connect(&preview_, &PlanPreview::changed, this, &LaunchPage::refresh);
  connect(&preview_.query(), &HostQuery::received, &session.cluster, &Cluster::note);
  connect(form_, &JobForm::changed, this, &LaunchPage::follow_form);
  connect(&session.job, &Job::launched, this, [this] {
    preview_.expire();
    launched_form_ = fingerprint(form_->values(), session_.hostfile.text().toPlainText());
  });
  connect(&session.job, &Job::changed, this, [this] {
    if (!session_.job.state().active()) preview_delay_.start();
    refresh();
  });
  refresh();
}

// The views refer to this page's models.
LaunchPage::~LaunchPage() {
  delete plan_card_;
  delete hosts_card_;
  delete form_;
}

void LaunchPage::add_form_footer(const JobCommands& commands) {
  obstacle_->setObjectName("launch obstacle");
  QHBoxLayout* idle = row_of({make_button(launch_, "primary"), make_button(commands.attach)});
  idle->setStretch(0, 1);
  idle_buttons_->setLayout(idle);
  running_buttons_->setLayout(row_of({make_button(commands.restart), make_button(commands.detach)}));
  form_->body()->addWidget(obstacle_);
  form_->body()->addWidget(idle_buttons_);
  form_->body()->addWidget(running_buttons_);
}

void LaunchPage::add_profile_commands(QMenu& menu) {
  menu.addSeparator();
  QAction* open = menu.addAction("Open job &profile…", QKeySequence("Ctrl+Shift+O"), this, [this] {
    pick_profile("Open a job profile", [this](const QString& id) {
      session_.profiles.load(id, [this](const QJsonObject& profile) {
        const auto fill = [this, values = to_fields(profile["options"])] {
          Q_EMIT session_.page_wanted(Page::Launch);
          form_->set_values(values);
        };
        profile["options"][kHostfileKey].isString() ? hostfile_.settle_changes(fill) : fill();
      });
    });
  });
  QAction* save = menu.addAction("Save &job profile…", this, &LaunchPage::save_profile);
  QAction* remove = menu.addAction("&Delete a job profile…", this, [this] {
    pick_profile("Delete a job profile", [this](const QString& id) { session_.profiles.remove(id); });
  });
  auto* profiles = new QMenu(this);
  profiles->addActions({open, save, remove});
  form_->header()->addWidget(make_menu_button("Profiles", profiles, "quiet"));
}

void LaunchPage::pick_profile(const QString& title, const std::function<void(const QString&)>& picked) {
  session_.profiles.list([this, title, picked](const std::vector<DocumentStore::Entry>& entries) {
    std::vector<Pick> picks;
    for (const DocumentStore::Entry& entry : entries) {
      picks.push_back({entry.title, time_text(entry.saved), [picked, id = entry.id] { picked(id); }});
    }
    auto* picker = new Picker(this, title, "Filter by name");
    picker->set_picks(std::move(picks),
                      entries.empty() ? Status{Icon::Info, Tone::Muted, "No profile has been saved yet"} : Status{});
    picker->open();
  });
}

void LaunchPage::save_profile() {
  const auto ask_for_name = [this] {
    const FieldValues values = form_->values();
    const TextQuestion question{"Save a job profile",
                                "It keeps the model, the hosts and the options. One of the same name is replaced.",
                                "Name", "Save", values.value(kModelKey).section('/', -1)};
    ask_text(this, question, [this, values](const std::optional<QString>& answer) {
      if (!answer) return;
      const QString name = answer->trimmed().isEmpty() ? "Unnamed" : answer->trimmed();
      session_.profiles.list([this, name, values](const std::vector<DocumentStore::Entry>& entries) {
        const auto same = std::ranges::find(entries, name, &DocumentStore::Entry::title);
        session_.profiles.save(same == entries.end() ? DocumentStore::fresh_id() : same->id, name,
                               {{"options", to_json(values)}});
      });
    });
  };
  form_->uses_hostfile() ? hostfile_.save(ask_for_name) : ask_for_name();
}

QLayout* LaunchPage::make_plan_column() {
  failure_->setObjectName("launch failure");
  notes_->setObjectName("plan notes");
  host_table_->horizontalHeader()->hide();
  hosts_card_->body()->addWidget(host_table_);
  auto* plan = new QWidget;
  auto* parts = new QVBoxLayout(plan);
  parts->setContentsMargins({});
  parts->addWidget(sizes_);
  parts->addWidget(picture_, 1);
  parts->addWidget(make_plan_legend(ranks_));
  parts->addWidget(rank_table_, 1);
  plan_or_hint_->addWidget(hint_);
  plan_or_hint_->addWidget(plan);
  plan_card_->header()->addWidget(make_button(replan_, "quiet"));
  plan_card_->body()->addLayout(plan_or_hint_, 1);

  auto* content = new QWidget;
  auto* column = new QVBoxLayout(content);
  column->setContentsMargins({});
  column->setSpacing(kGap);
  column->addWidget(failure_);
  column->addWidget(notes_);
  column->addWidget(hosts_card_);
  column->addWidget(plan_card_, 1);
  return row_of({make_scrolling(content)});
}

void LaunchPage::restore(bool launch) {
  const JobOptions& given = session_.given;
  FieldValues values = job_fields(given);
  put(values, kHostfileKey, to_qt(given.hostfile.value_or("").native()));
  const auto done = [this, launch] {
    // Launching saves the hostfile, so it must not take up changes that the user has not seen.
    if (launch) return launch_->trigger();
    if (!session_.hostfile.restore_draft(!session_.given.hostfile)) return;
    session_.tell({{Icon::Info, Tone::Accent, "Unsaved changes have been restored", session_.hostfile.name()}});
    Q_EMIT session_.page_wanted(Page::Cluster);
  };
  if (values.empty() && !launch) return form_->set_values(to_fields(session_.settings.get(kLastJobKey)), {}, done);
  form_->set_values(values, given.filter, done);
}

void LaunchPage::launch() {
  const auto start = [this] {
    if (!form_->obstacle().isEmpty()) return;
    session_.settings.set(kLastJobKey, to_json(form_->values()));
    session_.job.launch(form_->options());
  };
  form_->uses_hostfile() ? hostfile_.save(start) : start();
}

void LaunchPage::showEvent(QShowEvent* event) {
  QWidget::showEvent(event);
  preview_delay_.start();
  refresh();
}

void LaunchPage::follow_form() {
  if (launched_form_ != fingerprint(form_->values(), session_.hostfile.text().toPlainText())) launched_form_.clear();
  preview_delay_.start();
  refresh();
}

QString LaunchPage::preview_obstacle() const {
  if (session_.job.state().active()) return "A job is running.";
  const bool unsaved = form_->uses_hostfile() && session_.hostfile.modified();
  return unsaved && form_->obstacle().isEmpty() ? "Save the hostfile to see the plan." : form_->obstacle();
}

void LaunchPage::update_preview(HostQuery::Manner manner) {
  const bool shows_failure = !launched_form_.isEmpty() && !failure_status(session_.job.state()).word.isEmpty();
  if (!isVisible() || shows_failure || form_->is_typing_model() || !preview_obstacle().isEmpty()) return;
  if (manner == HostQuery::Manner::Quiet && form_->uses_hostfile() && session_.cluster.needs_consent())
    return preview_.await_consent();
  preview_.update(form_->options(), form_->uses_hostfile() ? session_.hostfile.text().toPlainText() : "", manner);
}

void LaunchPage::refresh() {
  const JobState& job = session_.job.state();
  const QString obstacle = job.active() ? "Stop or detach this job to launch another." : form_->obstacle();
  launch_->setText(form_->uses_hostfile() && session_.hostfile.modified() ? "Save and &launch" : "&Launch");
  set_obstacle(launch_, obstacle);
  set_obstacle(replan_, preview_obstacle());
  if (!isVisible()) return;
  obstacle_->setText(obstacle);
  obstacle_->setHidden(obstacle.isEmpty());
  idle_buttons_->setHidden(job.active());
  running_buttons_->setHidden(!job.active());
  form_->set_locked(job.active());

  const bool shows_job = job.active() || (!launched_form_.isEmpty() && !failure_status(job).word.isEmpty());
  const JobState nothing;
  const JobState& shown = shows_job ? job : replan_->isEnabled() ? preview_.state() : nothing;
  Status hint = replan_->isEnabled() ? preview_.status() : Status{.word = "No plan yet", .detail = preview_obstacle()};
  if (shows_job) hint = {.word = "No plan yet", .detail = "It is made once every host has been inspected."};
  failure_->set_status(hint.tone == Tone::Bad ? hint : failure_status(shown));
  if (hint.tone == Tone::Bad) hint = {.word = "No plan yet", .detail = "Change the options, or press Refresh."};
  hint_->set_text(hint.word, hint.detail);
  notes_->set_status(notes_status(shown));

  std::vector<HostRow> hosts;
  for (const HostProgress& host : shown.hosts) hosts.push_back({to_qt(host.host), host_status(shown, host)});
  hosts_.set_rows(std::move(hosts));
  fit_to_rows(*host_table_, kMostRowsInView);
  const auto is_prepared = [](const HostProgress& host) { return host.stage == HostStage::Prepared; };
  hosts_card_->setHidden(shown.hosts.empty() || (shown.plan && std::ranges::all_of(shown.hosts, is_prepared)));
  ranks_.show(shown);
  picture_->set_plan(shown.plan);
  if (shown.plan) sizes_->set_plan(*shown.plan);
  plan_or_hint_->setCurrentIndex(shown.plan ? 1 : 0);
  plan_card_->set_subtitle(shown.plan ? plan_summary(*shown.plan) : QString());
}

}  // namespace lockstep::ui
