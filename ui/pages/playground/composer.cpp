#include "ui/pages/playground/composer.h"

#include <QBoxLayout>
#include <QLabel>
#include <QMenu>
#include <QProgressBar>
#include <QPushButton>
#include <utility>

#include "ui/state/fields/sampling_fields.h"
#include "ui/state/session.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/field_form.h"
#include "ui/widgets/text/text_fields.h"

namespace lockstep::ui {
namespace {

constexpr const char* kSamplingKey = "sampling";
constexpr const char* kUnsentKey = "unsent_prompt";

QPlainTextEdit* make_text_field(const QString& name, int lines) {
  auto* field = new TextField;
  field->setAccessibleName(name);
  field->setProperty("look", "field");
  field->setTabChangesFocus(true);
  field->document()->setDocumentMargin(2);
  field->setFixedHeight((field->fontMetrics().lineSpacing() * lines) + 18);
  return field;
}

}  // namespace

Composer::Composer(Session& session, QMenu& menu)
    : session_(session),
      cancel_edit_(make_button("Cancel edit")),
      prefill_(new QProgressBar),
      system_(make_text_field("System prompt", 2)),
      sampling_(new FieldForm(sampling_specs(), 6)),
      prompt_(make_text_field("Prompt", 3)),
      note_(make_paragraph({}, "caption")) {
  add_commands(menu);
  prefill_->setAccessibleName("Prompt read");
  prefill_->setTextVisible(false);
  note_->setObjectName("composer note");
  send_button_ = make_button(send_, "primary");
  send_button_->setMinimumWidth(84);
  stop_button_ = make_button(stop_);
  QPushButton* unfold = make_button(unfold_);
  QWidget* panel = make_options_panel();
  QHBoxLayout* controls = row_of({unfold, note_, cancel_edit_, stop_button_, send_button_});
  controls->setStretch(1, 1);
  auto* layout = new QVBoxLayout(this);
  layout->setContentsMargins({});
  layout->setSpacing(8);
  layout->addWidget(prefill_);
  layout->addWidget(panel);
  layout->addWidget(prompt_);
  layout->addLayout(controls);
  setFocusProxy(prompt_);
  prompt_->setPlainText(session.settings.get(kUnsentKey).toString());
  set_options(to_fields(session.settings.get(kSamplingKey)));

  const Conversation* conversation = &session.conversation;
  const auto keep_options = [this] {
    session_.settings.set(kSamplingKey, to_json(options()));
    refresh();
  };
  connect(unfold_, &QAction::toggled, panel, &QWidget::setVisible);
  connect(sampling_, &FieldForm::changed, this, keep_options);
  connect(system_, &QPlainTextEdit::textChanged, this, keep_options);
  connect(prompt_, &QPlainTextEdit::textChanged, this, &Composer::refresh);
  unsent_delay_.setSingleShot(true);
  connect(&unsent_delay_, &QTimer::timeout, this, &Composer::keep_unsent);
  connect(prompt_, &QPlainTextEdit::textChanged, this, [this] {
    if (!unsent_delay_.isActive()) unsent_delay_.start(kDraftDelay);
  });
  connect(cancel_edit_, &QPushButton::clicked, this, &Composer::stop_editing);
  connect(conversation, &Conversation::turns_changed, this, &Composer::stop_editing);
  connect(conversation, &Conversation::last_turn_changed, this, &Composer::refresh);
  connect(conversation, &Conversation::opened, this,
          [this, conversation] { set_options(conversation->turns().back().options); });
  connect(conversation, &Conversation::failed, this, [this](const QString& prompt) {
    if (prompt_->document()->isEmpty()) prompt_->insertPlainText(prompt);
  });
  connect(&session.job, &Job::changed, this, [this] {
    if (session_.job.state().phase == JobPhase::Ready && std::exchange(send_when_ready_, false)) send();
    refresh();
  });
}

Composer::~Composer() { keep_unsent(); }

void Composer::keep_unsent() {
  const bool is_from_command_line = send_when_ready_ && !prompt_->document()->isModified();
  const QString typed = is_from_command_line ? QString() : prompt_->toPlainText();
  const QString unsent = draft_ + (draft_.isEmpty() || typed.isEmpty() ? "" : "\n\n") + typed;
  if (unsent != session_.settings.get(kUnsentKey).toString()) session_.settings.set(kUnsentKey, unsent);
}

void Composer::add_commands(QMenu& menu) {
  const auto in_sight = [this](const std::function<void()>& run) {
    return [this, run] {
      Q_EMIT session_.page_wanted(Page::Playground);
      run();
    };
  };
  send_ = menu.addAction("&Send", this, in_sight([this] { send(); }));
  send_->setShortcuts({QKeySequence("Ctrl+Return"), QKeySequence("Ctrl+Enter")});
  stop_ = menu.addAction("Stop &generating", QKeySequence("Esc"), &session_.conversation, &Conversation::cancel);
  regenerate_ = menu.addAction("&Regenerate", QKeySequence("Ctrl+G"), this, in_sight([this] { regenerate(); }));
  edit_last_ = menu.addAction("&Edit the last prompt", QKeySequence("Ctrl+Shift+E"), this,
                              in_sight([this] { edit(session_.conversation.turns().size() - 1); }));
  unfold_ = menu.addAction("Sampling &options and system prompt", QKeySequence("Ctrl+,"), this, in_sight([] {}));
  unfold_->setIconText("Options");
  unfold_->setCheckable(true);
}

QWidget* Composer::make_options_panel() {
  system_->setPlaceholderText("System prompt: how the model should behave in a chat");
  auto* panel = new QWidget;
  auto* layout = new QVBoxLayout(panel);
  layout->setContentsMargins({});
  layout->setSpacing(8);
  layout->addWidget(sampling_);
  layout->addWidget(system_);
  panel->hide();
  return panel;
}

FieldValues Composer::options() const {
  FieldValues values = sampling_->values();
  put(values, kSystemPrompt, system_->toPlainText());
  return values;
}

void Composer::set_options(const FieldValues& options) {
  system_->setPlainText(options.value(kSystemPrompt));
  sampling_->set_values(options);
  refresh();
}

void Composer::set_chat(bool chat) {
  chat_ = chat;
  system_->setEnabled(chat);
  prompt_->setPlaceholderText(QString(chat ? "Type a message" : "Type the start of a text") + ", and press Ctrl+Enter");
}

void Composer::send_now(const QString& prompt) {
  if (obstacle().isEmpty()) session_.conversation.ask(prompt, options(), chat_);
  prompt_->setFocus();
}

void Composer::send_when_ready(const QString& prompt) {
  draft_ = prompt_->toPlainText();
  prompt_->setPlainText(prompt);
  send_when_ready_ = true;
}

void Composer::edit(size_t turn) {
  if (!std::exchange(edited_turn_, turn)) draft_ = prompt_->toPlainText();
  prompt_->setPlainText(session_.conversation.turns().at(turn).prompt);
  prompt_->moveCursor(QTextCursor::End);
  prompt_->setFocus();
}

void Composer::stop_editing() {
  if (std::exchange(edited_turn_, std::nullopt) || (!send_when_ready_ && !draft_.isEmpty())) {
    prompt_->setPlainText(std::exchange(draft_, {}));
  }
  refresh();
}

QString Composer::obstacle() const {
  if (QString reason = session_.conversation.obstacle(); !reason.isEmpty()) return reason;
  try {
    read_sampling(sampling_->values());
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

void Composer::send() {
  if (!obstacle().isEmpty() || prompt_->document()->isEmpty()) return;
  send_when_ready_ = false;
  const QString prompt = prompt_->toPlainText();
  prompt_->clear();
  prompt_->setFocus();
  session_.conversation.ask_again(edited_turn_.value_or(session_.conversation.turns().size()), prompt, options(),
                                  chat_);
}

void Composer::regenerate() {
  const std::vector<Turn>& turns = session_.conversation.turns();
  const QString prompt = turns.back().prompt;
  if (prompt_->toPlainText() == prompt) prompt_->clear();  // A failure had put it back.
  session_.conversation.ask_again(turns.size() - 1, prompt, options(), chat_);
}

void Composer::refresh() {
  const Conversation& conversation = session_.conversation;
  const bool busy = conversation.busy();
  const QString reason = obstacle();
  const QString no_turn = conversation.turns().empty() ? "The conversation is empty." : "";
  set_obstacle(send_, reason.isEmpty() && prompt_->document()->isEmpty() ? "Type a prompt first." : reason);
  set_obstacle(stop_, busy ? "" : "No answer is being written.");
  set_obstacle(regenerate_, no_turn.isEmpty() ? reason : no_turn);
  set_obstacle(edit_last_, no_turn);
  send_button_->setHidden(busy);
  stop_button_->setHidden(!busy);
  cancel_edit_->setHidden(!edited_turn_);

  QString note = summarize(sampling_->values(), sampling_specs());
  if (chat_ && !system_->document()->isEmpty()) note += note.isEmpty() ? "System prompt" : " · System prompt";
  if (edited_turn_) note = "Sending makes a new version of that turn. The old one is kept.";
  note_->setText(busy || reason.isEmpty() ? note : reason);

  const std::optional<double> read =
      busy ? conversation.status(conversation.turns().back().replies.front()).progress : std::nullopt;
  prefill_->setValue(qRound(read.value_or(0) * 100));
  prefill_->setHidden(!read);
}

}  // namespace lockstep::ui
