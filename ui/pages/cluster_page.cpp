#include "ui/pages/cluster_page.h"

#include <QBoxLayout>
#include <QDir>
#include <QFileInfo>
#include <QHeaderView>
#include <QLabel>
#include <QListWidget>
#include <QMenu>
#include <QPushButton>
#include <QStackedLayout>
#include <QTableView>

#include "engine/base/error.h"
#include "engine/base/files.h"
#include "ui/models/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/hostfile_editor.h"
#include "ui/widgets/painting.h"

namespace lockstep::ui {
namespace {

QString problem_text(const HostfileProblem& problem) {
  return problem.line > 0 ? phrase("Line {}: {}", problem.line, problem.message) : to_qt(problem.message);
}

}  // namespace

ClusterPage::ClusterPage(QMenu& menu)
    : editor_(new HostfileEditor),
      problem_list_(new QListWidget),
      error_(new Notice),
      hosts_or_hint_(new QStackedLayout),
      editor_card_(make_editor_card(menu)),
      hosts_card_(make_hosts_card()) {
  auto* layout = new QHBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(kGap);
  layout->addWidget(editor_card_, 5);
  layout->addWidget(hosts_card_, 4);
  setFocusProxy(editor_);

  connect(editor_->document(), &QTextDocument::modificationChanged, this, [this](bool edited) {
    show_file_state();
    if (edited) Q_EMIT chosen();
  });
  connect(editor_, &QPlainTextEdit::textChanged, this, &ClusterPage::parse);
  const auto go_to_problem = [this](QListWidgetItem* item) { editor_->go_to_line(item->data(Qt::UserRole).toInt()); };
  connect(problem_list_, &QListWidget::itemClicked, this, go_to_problem);
  connect(problem_list_, &QListWidget::itemActivated, this, go_to_problem);
  parse();
}

Card* ClusterPage::make_editor_card(QMenu& menu) {
  auto* card = new Card({});
  const auto add_command = [&](const QString& text, const QString& label, const QKeySequence& keys,
                               const Continuation& run) {
    QAction* action = menu.addAction(text, keys, this, [this, run] {
      Q_EMIT wants_attention();
      run();
    });
    action->setIconText(label);
    if (!label.isEmpty()) card->header()->addWidget(make_button(action));
  };
  add_command("&New hostfile", "New", QKeySequence::New, [this] { settle_changes([this] { adopt({}, {}); }); });
  add_command("&Open hostfile…", "Open…", QKeySequence::Open, [this] {
    settle_changes([this] {
      pick_path(this, "Open hostfile", PathKind::FileToOpen, path_, [this](const QString& path) { open(path); });
    });
  });
  add_command("&Save hostfile", "Save", QKeySequence::Save, [this] { save(); });
  add_command("Save hostfile &as…", {}, QKeySequence("Ctrl+Shift+S"), [this] { save_as({}); });

  error_->setObjectName("hostfile error");
  problem_list_->setAccessibleName("Hostfile problems");
  problem_list_->setProperty("look", "problems");
  problem_list_->setWordWrap(true);
  problem_list_->setIconSize({kIconSize, kIconSize});
  problem_list_->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);

  card->body()->addWidget(error_);
  card->body()->addWidget(editor_, 1);
  card->body()->addWidget(problem_list_);
  return card;
}

Card* ClusterPage::make_hosts_card() {
  QTableView* table = make_table(&hosts_, "Hosts of the hostfile");
  table->horizontalHeader()->setStretchLastSection(false);
  table->horizontalHeader()->setSectionResizeMode(QHeaderView::ResizeToContents);
  table->horizontalHeader()->setSectionResizeMode(HostfileModel::NameColumn, QHeaderView::Stretch);
  table->horizontalHeader()->setMinimumSectionSize(fontMetrics().horizontalAdvance("default") + 24);
  const auto go_to_host = [this](const QModelIndex& index) { editor_->go_to_line(hosts_.row(index).line); };
  connect(table, &QTableView::clicked, this, go_to_host);
  connect(table, &QTableView::activated, this, go_to_host);
  hosts_or_hint_->addWidget(new Placeholder(Icon::Hosts, "No hosts yet",
                                            "Type them on the left, or open a hostfile.\n"
                                            "To run on this computer alone, you need none."));
  hosts_or_hint_->addWidget(table);

  auto* card = new Card("Hosts");
  card->header()->addStrut(editor_card_->header()->sizeHint().height());
  card->body()->addLayout(hosts_or_hint_, 1);
  card->body()->addWidget(make_paragraph(
      "Each line is  [user@]host [slots=N] [port=P]. A slot is one rank; without a count, every GPU of the host gets "
      "one. Logins use your SSH keys and configuration, and the hosts need nothing installed.",
      "caption"));
  return card;
}

QString ClusterPage::name() const { return path_.isEmpty() ? "New hostfile" : QFileInfo(path_).fileName(); }

bool ClusterPage::modified() const { return editor_->document()->isModified(); }

QString ClusterPage::obstacle() const {
  if (editor_->document()->isEmpty()) return "The hostfile names no host. Add some on the Cluster page.";
  return problems_.empty() ? QString() : "Mend the hostfile first. " + problem_text(problems_.front());
}

void ClusterPage::open(const QString& path) {
  try {
    adopt(QFileInfo(path).absoluteFilePath(), read_hostfile_text(path.toStdString()));
    Q_EMIT chosen();
  } catch (const std::exception& error) {
    report("The hostfile could not be opened", error);
  }
}

void ClusterPage::adopt(const QString& path, const std::string& text) {
  path_ = path;
  text_on_disk_ = text;
  error_->set_status({});
  editor_->setPlainText(to_qt(text));
  show_file_state();
}

void ClusterPage::save(const Continuation& saved) {
  if (path_.isEmpty()) {
    save_as(saved);
  } else if (changed_on_disk()) {
    ask(this, name() + " has been changed by another program", "Saving here would replace those changes.",
        {{"Replace", [this, saved] { write(path_, saved); }},
         {"Save as…", [this, saved] { save_as(saved); }},
         {"Cancel"}});
  } else {
    write(path_, saved);
  }
}

bool ClusterPage::changed_on_disk() const {
  try {
    return read_hostfile_text(path_.toStdString()) != text_on_disk_;
  } catch (const Error&) {
    return false;  // It has gone, so nothing can be lost.
  }
}

void ClusterPage::save_as(const Continuation& saved) {
  pick_path(this, "Save hostfile", PathKind::FileToSave, path_.isEmpty() ? "hostfile" : path_,
            [this, saved](const QString& path) { write(path, saved); });
}

void ClusterPage::write(const QString& path, const Continuation& saved) {
  std::string text = editor_->toPlainText().toStdString();
  try {
    write_file_atomically(path.toStdString(), text);
  } catch (const std::exception& error) {
    report("The hostfile could not be saved", error);
    return;
  }
  path_ = path;
  text_on_disk_ = std::move(text);
  error_->set_status({});
  editor_->document()->setModified(false);
  show_file_state();
  if (saved) saved();
}

void ClusterPage::settle_changes(const Continuation& settled) {
  if (!modified()) {
    settled();
    return;
  }
  Q_EMIT wants_attention();
  ask(this, "Save the changes to the hostfile?", "They will be lost otherwise.",
      {{"Save", [this, settled] { save(settled); }}, {"Discard", settled}, {"Cancel"}});
}

void ClusterPage::rescue_changes() const {
  if (!modified()) return;
  const std::string text = editor_->toPlainText().toStdString();
  for (const QString& original : {path_, QDir::home().filePath("hostfile")}) {
    if (original.isEmpty()) continue;
    QString copy = original + ".unsaved";
    for (int serial = 2; QFileInfo::exists(copy); ++serial) copy = original + ".unsaved-" + QString::number(serial);
    try {
      write_file_atomically(copy.toStdString(), text);
      fmt::print(stderr, "The hostfile's unsaved changes are in {}\n", copy.toStdString());
      return;
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.what());
    }
  }
  fmt::print(stderr, "The unsaved hostfile was:\n{}\n", text);
}

void ClusterPage::report(const QString& heading, const std::exception& error) {
  error_->set_status({Icon::Cross, Tone::Bad, heading, error.what()});
  Q_EMIT wants_attention();
}

void ClusterPage::parse() {
  Hostfile parsed = editor_->document()->isEmpty() ? Hostfile{} : parse_hostfile(editor_->toPlainText().toStdString());
  problems_ = std::move(parsed.problems);
  hosts_.set_rows(std::move(parsed.hosts));
  editor_->set_problems(problems_);
  problem_list_->clear();
  for (const HostfileProblem& problem : problems_) {
    auto* item = new QListWidgetItem(make_icon(Icon::Cross, Tone::Bad), problem_text(problem));
    item->setData(Qt::UserRole, problem.line);
    problem_list_->addItem(item);
  }
  const int room = (fontMetrics().height() * 2) + 8;  // Most messages take two lines.
  problem_list_->setFixedHeight((std::min(problem_list_->count(), 3) * room) + 8);
  problem_list_->setHidden(problems_.empty());
  hosts_or_hint_->setCurrentIndex(hosts_.rows().empty() ? 0 : 1);
  hosts_card_->set_subtitle(hosts_.rows().empty() ? QString() : summary());
  show_file_state();
}

void ClusterPage::show_file_state() {
  editor_card_->set_title(name());
  const QString saved = path_.isEmpty() ? "" : "Saved";
  editor_card_->set_subtitle(modified() ? "Unsaved changes" : saved);
  Q_EMIT changed();
}

}  // namespace lockstep::ui
