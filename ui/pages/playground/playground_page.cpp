#include "ui/pages/playground/playground_page.h"

#include <QBoxLayout>
#include <QMenu>
#include <QPushButton>
#include <QSplitter>
#include <QStackedLayout>
#include <QTabBar>

#include "ui/pages/playground/composer.h"
#include "ui/pages/playground/monitor_panel.h"
#include "ui/pages/playground/token_dialog.h"
#include "ui/state/session.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/dialogs.h"
#include "ui/widgets/picker.h"
#include "ui/widgets/text/transcript.h"

namespace lockstep::ui {
namespace {

QStringList starters(bool chat) {
  if (chat) return {"What is the capital of France?", "Write a haiku about rain."};
  return {"Once upon a time", "The capital of France is"};
}

}  // namespace

PlaygroundPage::PlaygroundPage(Session& session, const Menus& menus)
    : session_(session),
      composer_(new Composer(session, menus.prompt)),
      mode_(make_tabs("Mode", {"Chat", "Completion"})),
      hint_(new Placeholder(Icon::Chat, {}, {})),
      transcript_or_hint_(new QStackedLayout) {
  add_commands(menus.prompt);
  setLayout(row_of({make_splitter("playground", Qt::Horizontal,
                                  {{make_conversation_card(), 62}, {new MonitorPanel(session), 38}})}));
  setFocusProxy(composer_);
  connect(mode_, &QTabBar::currentChanged, this, [this](int index) {
    wants_chat_ = index == 0;
    refresh();
  });
  connect(&session.job, &Job::changed, this, &PlaygroundPage::refresh);
  connect(&session.conversation, &Conversation::turns_changed, this, &PlaygroundPage::refresh);
  connect(&session.conversation, &Conversation::finished, this, &PlaygroundPage::refresh);
  connect(&session.conversation, &Conversation::opened, this, [this] {
    wants_chat_ = session_.conversation.turns().back().chat;
    refresh();
    Q_EMIT session_.page_wanted(Page::Playground);
  });
  refresh();
}

void PlaygroundPage::add_commands(QMenu& menu) {
  Conversation* conversation = &session_.conversation;
  const auto add_step = [&](const char* text, const char* keys, int step) {
    return menu.addAction(text, QKeySequence(keys), this, [this, conversation, step] {
      Q_EMIT session_.page_wanted(Page::Playground);
      conversation->step_version(conversation->turns().size() - 1, step);
    });
  };
  earlier_version_ = add_step("Earlier &version of the last turn", "Ctrl+[", -1);
  later_version_ = add_step("&Later version of the last turn", "Ctrl+]", 1);
  probabilities_ = menu.addAction("Token &probabilities of the last answer", this, [this, conversation] {
    show_probabilities(this, session_, conversation->turns().size() - 1, conversation->turns().back().chosen);
  });
  menu.addSeparator();
  new_ = menu.addAction("&New conversation", QKeySequence("Ctrl+K"), conversation, &Conversation::start_new);
  open_ = menu.addAction("Open a &conversation…", QKeySequence("Ctrl+H"), this, &PlaygroundPage::pick_conversation);
  export_ = menu.addAction("E&xport conversation…", this, &PlaygroundPage::export_conversation);
  delete_ = menu.addAction("&Delete conversation…", this, [this, conversation] {
    ask(this, "Delete this conversation?", conversation->title(),
        {{"Delete", [conversation] { conversation->remove(); }}, {"Keep"}});
  });
  new_->setIconText("New");
  open_->setIconText("History…");
  export_->setIconText("Export…");
}

QWidget* PlaygroundPage::make_conversation_card() {
  for (int index = 0; index < 2; ++index) {
    QPushButton* starter = starters_.emplace_back(make_button(QString()));
    connect(starter, &QPushButton::clicked, this,
            [this, index] { composer_->send_now(starters(mode_->currentIndex() == 0).at(index)); });
    hint_->add_button(starter);
  }
  transcript_or_hint_->addWidget(hint_);
  transcript_or_hint_->addWidget(new Transcript(
      session_.conversation, {[this](size_t turn) { composer_->edit(turn); },
                              [this](size_t turn, int reply) { show_probabilities(this, session_, turn, reply); },
                              composer_->regenerate_action()}));
  auto* card = new Card({});
  card->header()->insertWidget(0, mode_);
  for (QAction* action : {new_, open_, export_}) card->header()->addWidget(make_button(action, "quiet"));
  card->body()->addLayout(transcript_or_hint_, 1);
  card->body()->addWidget(composer_);
  return card;
}

void PlaygroundPage::pick_conversation() {
  session_.conversations.list([this](const std::vector<DocumentStore::Entry>& entries) {
    std::vector<Pick> picks;
    for (const DocumentStore::Entry& entry : entries) {
      picks.push_back({entry.title, time_text(entry.saved), [this, id = entry.id] { session_.conversation.open(id); }});
    }
    auto* picker = new Picker(this, "Conversations", "Filter by first prompt");
    picker->set_picks(std::move(picks),
                      {Icon::Info, Tone::Muted, "Conversations are saved on this computer as you go."});
    picker->open();
  });
}

void PlaygroundPage::export_conversation() {
  pick_path(this, "Export as Markdown, or as JSON if the name ends in .json", PathKind::FileToSave, "conversation.md",
            [this, tree = session_.conversation.tree()](const QString& path) {
              session_.export_file(path, [tree, path] {
                if (!path.endsWith(".json")) return to_markdown(tree.shown()).toStdString();
                return document_text("conversation", tree.to_document());
              });
            });
}

void PlaygroundPage::refresh() {
  const JobState& job = session_.job.state();
  const bool can_chat = !job.model || job.model->has_chat_template;
  const bool chat = can_chat && wants_chat_;
  if (mode_->isTabEnabled(0) != can_chat || mode_->currentIndex() != (chat ? 0 : 1)) {
    const QSignalBlocker quiet(mode_);
    mode_->setTabEnabled(0, can_chat);
    mode_->setTabToolTip(0, can_chat ? "" : "This model has no chat template");
    mode_->setCurrentIndex(chat ? 0 : 1);
  }
  composer_->set_chat(chat);
  if (job.phase == JobPhase::Ready) {
    hint_->set_text("The model is ready",
                    chat ? "Type a message below, or try one of these."
                         : "It continues each text on its own. Type one below, or try one of these.");
  } else if (job.phase == JobPhase::Launching) {
    hint_->set_text("The model is starting", "A prompt that you send now is answered as soon as it is ready.");
  } else {
    hint_->set_text("No model is running", "Pick one on the Launch page, and press Launch.");
  }
  for (qsizetype index = 0; index < starters_.size(); ++index) {
    starters_[index]->setText(starters(chat).at(index));
    starters_[index]->setHidden(job.phase != JobPhase::Ready || !session_.conversation.obstacle().isEmpty());
  }
  const bool empty = session_.conversation.turns().empty();
  transcript_or_hint_->setCurrentIndex(empty ? 0 : 1);
  for (QAction* action : {probabilities_, new_, export_, delete_})
    set_obstacle(action, empty ? "The conversation is empty." : "");
  const size_t last = session_.conversation.turns().size() - 1;
  for (const auto& [action, step] : {std::pair{earlier_version_, -1}, {later_version_, 1}}) {
    set_obstacle(action, empty ? "The conversation is empty." : session_.conversation.version_obstacle(last, step));
  }
}

}  // namespace lockstep::ui
