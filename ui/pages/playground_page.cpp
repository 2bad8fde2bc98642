#include "ui/pages/playground_page.h"

#include <QBoxLayout>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QPlainTextEdit>
#include <QProgressBar>
#include <QPushButton>
#include <QSplitter>
#include <QStackedLayout>

#include "ui/models/job.h"
#include "ui/models/text.h"
#include "ui/pages/monitor_panel.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/transcript.h"

namespace lockstep::ui {
namespace {

QLineEdit* make_number_field(const QString& when_empty, const QString& tip) {
  auto* field = new QLineEdit;
  field->setPlaceholderText(when_empty);
  field->setToolTip(plain_tip(tip));
  field->setMaximumWidth(field->fontMetrics().horizontalAdvance("8888888888") + 16);
  return field;
}

template <typename Number>
std::optional<Number> number(const QLineEdit& field) {
  const QString text = field.text().trimmed();
  if (text.isEmpty()) return std::nullopt;
  bool read = false;
  Number value{};
  const char* expected = "a whole number";
  if constexpr (std::is_same_v<Number, double>) {
    value = QString(text).replace(',', '.').toDouble(&read);
    expected = "a number";
  } else if constexpr (std::is_same_v<Number, int>) {
    value = text.toInt(&read);
  } else {
    value = text.toULongLong(&read);
    expected = "a whole number from 0";
  }
  if (read) return value;
  throw bad_input("{} must be {}, not '{}'.", field.accessibleName().toStdString(), expected, text.toStdString());
}

}  // namespace

PlaygroundPage::PlaygroundPage(Job& job, RankModel& ranks, QMenu& menu)
    : job_(job),
      conversation_(job),
      send_(menu.addAction("&Send", QKeySequence("Ctrl+Return"), this, &PlaygroundPage::send)),
      stop_(menu.addAction("Stop &generating", QKeySequence("Esc"), &conversation_, &Conversation::cancel)),
      clear_(menu.addAction("&New conversation", QKeySequence("Ctrl+K"), &conversation_, &Conversation::clear)),
      send_button_(make_button(send_, "primary")),
      stop_button_(make_button(stop_)),
      card_(new Card({})),
      hint_(new Placeholder(Icon::Chat, {}, {})),
      transcript_or_hint_(new QStackedLayout),
      prefill_(new QProgressBar),
      prompt_(new QPlainTextEdit),
      obstacle_(make_paragraph({}, "caption")),
      temperature_(make_number_field("Default", "0 always takes the likeliest token. The default is the model's own.")),
      top_p_(make_number_field("Default", "Samples from the likeliest tokens that add up to this probability.")),
      seed_(make_number_field("Random", "The same seed gives the same answer, on any split.")),
      max_tokens_(make_number_field("Default", "The longest answer. The default is the model's own, or else 256.")) {
  send_->setShortcuts({send_->shortcut(), QKeySequence("Ctrl+Enter")});
  transcript_or_hint_->addWidget(hint_);
  transcript_or_hint_->addWidget(new Transcript(conversation_));
  card_->header()->addWidget(make_button(clear_, "quiet"));
  card_->body()->addLayout(transcript_or_hint_, 1);
  card_->body()->addLayout(make_composer());
  setFocusProxy(prompt_);

  auto* splitter = new QSplitter;
  splitter->setHandleWidth(kGap);
  splitter->setChildrenCollapsible(false);
  splitter->addWidget(card_);
  splitter->addWidget(new MonitorPanel(job, ranks));
  splitter->setSizes({6200, 3800});
  auto* layout = new QHBoxLayout(this);
  layout->setContentsMargins({});
  layout->addWidget(splitter);

  connect(&job, &Job::changed, this, [this] {
    if (job_.state().phase == JobPhase::Ready && std::exchange(send_when_ready_, false)) send();
    refresh();
  });
  connect(&conversation_, &Conversation::turns_changed, this, &PlaygroundPage::refresh);
  connect(&conversation_, &Conversation::last_turn_changed, this, &PlaygroundPage::refresh);
  connect(&conversation_, &Conversation::failed, this, [this](const QString& prompt) {
    if (prompt_->document()->isEmpty()) prompt_->insertPlainText(prompt);
  });
  connect(prompt_, &QPlainTextEdit::textChanged, this, &PlaygroundPage::refresh);
  refresh();
}

QLayout* PlaygroundPage::make_composer() {
  prefill_->setAccessibleName("Prompt read");
  prefill_->setTextVisible(false);
  obstacle_->setObjectName("send obstacle");
  prompt_->setObjectName("prompt");
  prompt_->setAccessibleName("Prompt");
  prompt_->setTabChangesFocus(true);
  prompt_->setFixedHeight((fontMetrics().lineSpacing() * 3) + 22);
  send_button_->setMinimumWidth(84);

  auto* controls = new QHBoxLayout;
  controls->setSpacing(8);
  for (const auto& [caption, field] : {std::pair{"Temperature", temperature_}, std::pair{"Top-p", top_p_},
                                       std::pair{"Seed", seed_}, std::pair{"Max tokens", max_tokens_}}) {
    controls->addLayout(captioned(caption, field));
    connect(field, &QLineEdit::textChanged, this, &PlaygroundPage::refresh);
  }
  controls->addStretch();
  controls->addWidget(stop_button_, 0, Qt::AlignBottom);
  controls->addWidget(send_button_, 0, Qt::AlignBottom);

  auto* composer = new QVBoxLayout;
  composer->setSpacing(8);
  composer->addWidget(prefill_);
  composer->addWidget(prompt_);
  composer->addLayout(controls);
  composer->addWidget(obstacle_);
  return composer;
}

void PlaygroundPage::send_when_ready(const QString& prompt) {
  prompt_->setPlainText(prompt);
  send_when_ready_ = true;
}

GenerationOptions PlaygroundPage::options() const {
  GenerationOptions chosen{.max_new_tokens = number<int>(*max_tokens_),
                           .temperature = number<double>(*temperature_),
                           .top_p = number<double>(*top_p_),
                           .seed = number<uint64_t>(*seed_)};
  validate(chosen);
  return chosen;
}

QString PlaygroundPage::obstacle() const {
  if (QString reason = conversation_.obstacle(); !reason.isEmpty()) return reason;
  try {
    options();
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

void PlaygroundPage::send() {
  if (!obstacle().isEmpty() || prompt_->document()->isEmpty()) return;
  send_when_ready_ = false;
  conversation_.ask(prompt_->toPlainText(), options());
  prompt_->clear();
  prompt_->setFocus();
}

void PlaygroundPage::refresh() {
  const JobState& job = job_.state();
  const bool completes = job.model && !job.model->has_chat_template;
  card_->set_title(completes ? "Completion" : "Chat");
  card_->set_subtitle(completes ? "This model has no chat template, so it continues each text on its own" : "");
  const QString invitation = completes ? "Type the start of a text" : "Type a message";
  prompt_->setPlaceholderText(invitation + ", and press Ctrl+Enter");
  if (job.phase == JobPhase::Ready) {
    hint_->set_text("The model is ready", invitation + " below. The answer appears here as it is written.");
  } else if (job.phase == JobPhase::Launching) {
    hint_->set_text("The model is starting", "A prompt that you send now is answered as soon as it is ready.");
  } else {
    hint_->set_text("No model is running", "Pick one on the Launch page, and press Launch.");
  }
  transcript_or_hint_->setCurrentIndex(conversation_.turns().empty() ? 0 : 1);

  const bool busy = conversation_.busy();
  const QString reason = obstacle();
  set_obstacle(send_, reason.isEmpty() && prompt_->document()->isEmpty() ? "Type a prompt first." : reason);
  set_obstacle(stop_, busy ? "" : "No answer is being written.");
  set_obstacle(clear_, conversation_.turns().empty() ? "The conversation is empty." : "");
  obstacle_->setText(reason);
  obstacle_->setHidden(busy || reason.isEmpty());
  send_button_->setHidden(busy);
  stop_button_->setHidden(!busy);

  const std::optional<double> read = busy ? conversation_.turns().back().status.progress : std::nullopt;
  prefill_->setValue(qRound(read.value_or(0) * 100));
  prefill_->setHidden(!read);
}

}  // namespace lockstep::ui
