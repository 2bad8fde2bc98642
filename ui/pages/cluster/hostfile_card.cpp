#include "ui/pages/cluster/hostfile_card.h"

#include <QBoxLayout>
#include <QLabel>
#include <QListWidget>
#include <QMenu>
#include <QPushButton>

#include "ui/state/session.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/text/hostfile_editor.h"

namespace lockstep::ui {

HostfileCard::HostfileCard(Session& session, QMenu& menu)
    : Card({}),
      session_(session),
      editor_(new HostfileEditor(session.hostfile.text())),
      problem_list_(new QListWidget),
      error_(new Notice) {
  add_commands(menu);
  error_->setObjectName("hostfile error");
  problem_list_->setAccessibleName("Hostfile problems");
  problem_list_->setProperty("look", "problems");
  problem_list_->setWordWrap(true);
  problem_list_->setIconSize({kIconSize, kIconSize});
  problem_list_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  body()->addWidget(error_);
  body()->addWidget(editor_, 1);
  body()->addWidget(problem_list_);
  body()->addWidget(make_paragraph("[user@]host [slots=N] [port=P]. Without slots, every GPU gets a rank.", "caption"));

  const auto go_to_problem = [this](QListWidgetItem* item) { editor_->go_to_line(item->data(Qt::UserRole).toInt()); };
  connect(problem_list_, &QListWidget::itemClicked, this, go_to_problem);
  connect(problem_list_, &QListWidget::itemActivated, this, go_to_problem);
  connect(&session.hostfile, &HostfileDocument::changed, this, &HostfileCard::refresh);
  connect(&session.hostfile, &HostfileDocument::failed, this, &HostfileCard::report);
  refresh();
}

void HostfileCard::add_commands(QMenu& menu) {
  const auto add_command = [&](const QString& text, const QString& label, const QKeySequence& keys,
                               const Continuation& run) {
    QAction* action = menu.addAction(text, keys, this, [this, run] {
      Q_EMIT session_.page_wanted(Page::Cluster);
      run();
    });
    action->setIconText(label);
    if (!label.isEmpty()) header()->addWidget(make_button(action));
    return action;
  };
  add_command("&New hostfile", "New", QKeySequence::New,
              [this] { settle_changes([this] { session_.hostfile.clear(); }); });
  open_ = add_command("&Open hostfile…", "Open…", QKeySequence::Open, [this] {
    settle_changes([this] {
      pick_path(this, "Open hostfile", PathKind::FileToOpen, session_.hostfile.path(),
                [this](const QString& path) { session_.hostfile.open(path); });
    });
  });
  QMenu* recent = menu.addMenu("&Recent hostfiles");
  header()->addWidget(make_menu_button("Recent", recent));
  connect(&session_.hostfile, &HostfileDocument::synchronized, this, [this, recent] { list_recent(*recent); });
  list_recent(*recent);
  add_command("&Save hostfile", "Save", QKeySequence::Save, [this] { save(); });
  add_command("Save hostfile &as…", {}, QKeySequence("Ctrl+Shift+S"), [this] { save_as({}); });
}

void HostfileCard::list_recent(QMenu& menu) {
  menu.clear();
  for (const QString& path : session_.hostfile.recent_paths()) {
    menu.addAction(QString(path).replace('&', "&&"), this, [this, path] {
      Q_EMIT session_.page_wanted(Page::Cluster);
      settle_changes([this, path] { session_.hostfile.open(path); });
    });
  }
  if (menu.isEmpty()) set_obstacle(menu.addAction("None yet"), "No hostfile has been opened.");
}

void HostfileCard::save(const Continuation& saved) {
  finish_cell_edit(*window());
  HostfileDocument& hostfile = session_.hostfile;
  if (hostfile.path().isEmpty()) return save_as(saved);
  if (saved && !hostfile.modified()) return saved();
  hostfile.save(hostfile.path(), saved, [this, saved, &hostfile] {
    ask(this, hostfile.name() + " has been changed by another program", "Saving here would replace those changes.",
        {{"Replace", [&hostfile, saved] { hostfile.save(hostfile.path(), saved); }},
         {"Save as…", [this, saved] { save_as(saved); }},
         {"Cancel"}});
  });
}

void HostfileCard::save_as(const Continuation& saved) {
  const QString& path = session_.hostfile.path();
  pick_path(this, "Save hostfile", PathKind::FileToSave, path.isEmpty() ? "hostfile" : path,
            [this, saved](const QString& chosen) { session_.hostfile.save(chosen, saved); });
}

void HostfileCard::settle_changes(const Continuation& settled) {
  finish_cell_edit(*window());
  if (!session_.hostfile.modified()) return settled();
  Q_EMIT session_.page_wanted(Page::Cluster);
  ask(this, "Save the changes to the hostfile?", "They will be lost otherwise.",
      {{"Save", [this, settled] { save(settled); }}, {"Discard", settled}, {"Cancel"}});
}

void HostfileCard::report(const QString& heading, const QString& detail) {
  error_->set_status({Icon::Cross, Tone::Bad, heading, detail});
  Q_EMIT session_.page_wanted(Page::Cluster);
}

void HostfileCard::refresh() {
  const HostfileDocument& hostfile = session_.hostfile;
  const std::vector<HostfileProblem>& problems = hostfile.parsed().problems;
  error_->set_status({});
  editor_->setReadOnly(hostfile.opening());  // What is typed meanwhile would be replaced.
  editor_->set_problems(problems);
  problem_list_->clear();
  for (const HostfileProblem& problem : problems) {
    auto* item = new QListWidgetItem(make_icon(Icon::Cross, Tone::Bad), problem_text(problem));
    item->setData(Qt::UserRole, problem.line);
    problem_list_->addItem(item);
  }
  const int room = (fontMetrics().height() * 2) + 8;  // Most messages take two lines.
  problem_list_->setFixedHeight((std::min(problem_list_->count(), 2) * room) + 8);
  problem_list_->setHidden(problems.empty());
  set_title(fontMetrics().elidedText(hostfile.name(), Qt::ElideMiddle, 160));
  const QString saved = hostfile.path().isEmpty() ? "" : "Saved";
  set_subtitle(hostfile.modified() ? "Unsaved" : saved);
}

}  // namespace lockstep::ui
