#include "ui/widgets/text/transcript.h"

#include <QAbstractTextDocumentLayout>
#include <QButtonGroup>
#include <QGridLayout>
#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QRadioButton>
#include <QScrollBar>
#include <QTextBlock>
#include <QTextEdit>
#include <cmath>

#include "engine/base/units.h"
#include "ui/state/chat/conversation.h"
#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/text/markdown.h"
#include "ui/widgets/theme.h"

namespace lockstep::ui {
namespace {

constexpr size_t kTurnsAtOnce = 12;
constexpr qsizetype kLongestPromptShown = 2000;
constexpr int kIndent = 12;

QFont reading_font(QFont font) {
  font.setPointSizeF(font.pointSizeF() * 1.08);
  return font;
}

/// As high as its text.
class AnswerText : public QTextEdit {
 public:
  AnswerText(const QString& name, bool markdown) : writer_(*document(), markdown) {
    setAccessibleName(name);
    setProperty("look", "flat");
    setFont(reading_font(font()));
    setReadOnly(true);
    setUndoRedoEnabled(false);
    setTextInteractionFlags(Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard);
    setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    connect(document()->documentLayout(), &QAbstractTextDocumentLayout::documentSizeChanged, this,
            [this](const QSizeF& size) { setFixedHeight(static_cast<int>(std::ceil(size.height()))); });
    document()->setDocumentMargin(0);
  }

  void show_text(const QString& text) {
    if (std::exchange(text_, text) != text) writer_.write(text);
    setHidden(text.isEmpty());
  }

 protected:
  void paintEvent(QPaintEvent* event) override {
    QPainter painter(viewport());
    const QAbstractTextDocumentLayout& layout = *document()->documentLayout();
    for (QTextBlock block = cursorForPosition({0, event->rect().top() - 20}).block(); block.isValid();
         block = block.next()) {
      const QRectF area = layout.blockBoundingRect(block);
      if (area.top() > event->rect().bottom()) break;
      if (!block.blockFormat().boolProperty(kIsCode)) continue;
      // Down to the next line of the same code, so that no seam shows.
      const QTextBlockFormat next = block.next().blockFormat();
      const bool goes_on = block.next().isValid() && next.boolProperty(kIsCode) && next.topMargin() == 0;
      const double bottom = goes_on ? layout.blockBoundingRect(block.next()).top() + 1 : area.bottom();
      painter.fillRect(QRectF(0, area.top(), viewport()->width(), bottom - area.top()), fill_color());
    }
    painter.end();
    QTextEdit::paintEvent(event);
  }

  void changeEvent(QEvent* event) override {
    QTextEdit::changeEvent(event);
    if (event->type() != QEvent::StyleChange || text_.isEmpty()) return;
    writer_.reset();
    writer_.write(text_);
  }

 private:
  MarkdownWriter writer_;
  QString text_;
};

class ReplyView : public QFrame {
 public:
  ReplyView(bool chat, bool framed)
      : fold_(make_button("Show thinking", "link")),
        thinking_(new AnswerText("Thinking", false)),
        answer_(new AnswerText("Answer", chat)),
        status_(new StatusNote),
        buttons_(new QWidget),
        chat_(chat) {
    setProperty("look", framed ? "outline" : "");
    status_->setObjectName("answer status");
    fold_->setCheckable(true);
    thinking_->setFont(font());
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(kIndent, framed ? 10 : 2, kIndent, framed ? 6 : 0);
    layout->setSpacing(6);
    layout->addWidget(fold_, 0, Qt::AlignLeft);
    layout->addWidget(thinking_);
    layout->addWidget(answer_);
    if (framed) layout->addStretch();
    layout->addWidget(status_);
    layout->addWidget(buttons_);
    buttons_->setLayout(row_of({nullptr}));
    buttons_->layout()->setSpacing(kIndent);
    connect(fold_, &QPushButton::toggled, this, &ReplyView::show_thinking);
  }

  void add_button(QWidget* button) {
    auto* row = static_cast<QHBoxLayout*>(buttons_->layout());
    row->insertWidget(row->count() - 1, button);
  }

  void show_reply(const Reply& reply, const Status& status) {
    thought_ = chat_ ? split_thinking(reply.text) : Thought{{}, reply.text};
    thought_.still_thinking = thought_.still_thinking && reply.state == ReplyState::Open;
    show_thinking();
    answer_->show_text(thought_.answer);
    status_->set_status(status);
    buttons_->setHidden(reply.state == ReplyState::Open);
  }

  const QString& answer() const { return thought_.answer; }

 private:
  void show_thinking() {
    const char* folded = thought_.still_thinking ? "Thinking…" : "Show thinking";
    fold_->setText(fold_->isChecked() ? "Hide thinking" : folded);
    fold_->setHidden(thought_.thinking.isEmpty());
    thinking_->show_text(fold_->isChecked() ? thought_.thinking : QString());
  }

  QPushButton* fold_;
  AnswerText* thinking_;
  AnswerText* answer_;
  StatusNote* status_;
  QWidget* buttons_;
  bool chat_;
  Thought thought_;
};

QFrame* make_bubble(const QString& prompt, const std::function<void()>& edit) {
  const bool is_long = prompt.size() > kLongestPromptShown;
  QLabel* text = make_paragraph(
      is_long ? prompt.left(kLongestPromptShown) + phrase("… ({} characters)", format_count(prompt.size())) : prompt);
  text->setObjectName("sent prompt");
  text->setFont(reading_font(text->font()));
  QPushButton* button = make_button("Edit", "quiet");
  QObject::connect(button, &QPushButton::clicked, button, edit);
  auto* bubble = new QFrame;
  bubble->setProperty("look", "bubble");
  auto* layout = new QHBoxLayout(bubble);
  layout->setContentsMargins(kIndent, 8, 6, 8);
  layout->addWidget(text, 1);
  layout->addWidget(button, 0, Qt::AlignTop);
  return bubble;
}

/// "‹ 2 of 3 ›", to go between the versions of a turn. Hidden while it has only one.
class VersionPager : public QWidget {
 public:
  VersionPager(Conversation& conversation, size_t turn) : conversation_(conversation), turn_(turn) {
    position_->setObjectName("version");
    setLayout(row_of({earlier_, position_, later_}));
    layout()->setSpacing(2);
    connect(&conversation, &Conversation::finished, this, &VersionPager::refresh);
    connect(&conversation, &Conversation::turns_changed, this, &VersionPager::refresh);
  }

  void refresh() {
    if (turn_ >= conversation_.turns().size()) return;  // Its view is about to be deleted.
    const TurnTree::Versions versions = conversation_.tree().versions(turn_);
    position_->setText(phrase("{} of {}", versions.index + 1, versions.count));
    earlier_->setEnabled(conversation_.version_obstacle(turn_, -1).isEmpty());
    later_->setEnabled(conversation_.version_obstacle(turn_, 1).isEmpty());
    setHidden(versions.count == 1);
  }

 private:
  QPushButton* make_step(const QString& arrow, const QString& name, int step) {
    QPushButton* button = make_button(arrow, "link");
    button->setObjectName("arrow");
    button->setAccessibleName(name);
    button->setToolTip(name);
    button->setFixedWidth(2 * kIndent);
    connect(button, &QPushButton::clicked, this, [this, step] { conversation_.step_version(turn_, step); });
    return button;
  }

  Conversation& conversation_;
  size_t turn_;
  QPushButton* earlier_ = make_step("←", "Earlier version", -1);
  QLabel* position_ = make_label({}, "caption");
  QPushButton* later_ = make_step("→", "Later version", 1);
};

}  // namespace

class TurnView : public QWidget {
 public:
  TurnView(Conversation& conversation, size_t index, const TurnCommands& commands)
      : conversation_(conversation), index_(index) {
    const Turn& turn = conversation.turns().at(index);
    const int count = static_cast<int>(turn.replies.size());
    const int columns = count == 3 ? 3 : std::min(count, 2);
    auto* grid = new QGridLayout(this);
    grid->setContentsMargins({});
    grid->setSpacing(8);
    grid->addWidget(make_bubble(turn.prompt, [&commands, index] { commands.edit(index); }), 0, 0, 1, columns);
    auto* choices = new QButtonGroup(this);
    for (int number = 0; number < count; ++number) {
      auto* reply = replies_.emplace_back(new ReplyView(turn.chat, count > 1));
      grid->addWidget(reply, 1 + (number / columns), number % columns);
      grid->setColumnStretch(number % columns, 1);
      if (count > 1 && turn.chat) {
        auto* choice = new QRadioButton("Keep");
        choice->setToolTip("The chat carries on from this answer");
        choice->setChecked(number == turn.chosen);
        choices->addButton(choice, number);
        reply->add_button(choice);
      }
      QPushButton* copy = make_button("Copy", "link");
      QPushButton* probabilities = make_button("Probabilities", "link");
      confirm_copying(copy);
      connect(copy, &QPushButton::clicked, reply, [reply] { copy_text(reply->answer()); });
      connect(probabilities, &QPushButton::clicked, reply,
              [&commands, index, number] { commands.show_probabilities(index, number); });
      reply->add_button(copy);
      reply->add_button(probabilities);
    }
    regenerate_ = make_button(commands.regenerate, "link");
    auto* pager = new VersionPager(conversation, index);
    if (count == 1) {
      replies_.front()->add_button(regenerate_);
      replies_.front()->add_button(pager);
    } else {
      grid->addLayout(row_of({regenerate_, pager, nullptr}), grid->rowCount(), 0, 1, columns);
    }
    pager->refresh();
    connect(choices, &QButtonGroup::idClicked, this,
            [this](int number) { conversation_.choose_reply(index_, number); });
    refresh();
  }

  void refresh() {
    const std::vector<Reply>& replies = conversation_.turns().at(index_).replies;
    for (size_t number = 0; number < replies.size(); ++number) {
      replies_[number]->show_reply(replies[number], conversation_.status(replies[number]));
    }
    regenerate_->setHidden(index_ + 1 < conversation_.turns().size() || conversation_.busy());
  }

 private:
  Conversation& conversation_;
  size_t index_;
  std::vector<ReplyView*> replies_;
  QPushButton* regenerate_ = nullptr;
};

Transcript::Transcript(Conversation& conversation, TurnCommands commands)
    : conversation_(conversation),
      commands_(std::move(commands)),
      earlier_(make_button("Show earlier turns", "quiet")),
      turns_(new QVBoxLayout) {
  setAccessibleName("Conversation");
  setProperty("look", "flat");
  setWidgetResizable(true);
  setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
  auto* content = new QWidget;
  auto* layout = new QVBoxLayout(content);
  layout->setContentsMargins(0, 0, 0, 4);
  layout->addWidget(earlier_, 0, Qt::AlignCenter);
  layout->addLayout(turns_);
  layout->addStretch(1);
  turns_->setSpacing(14);
  setWidget(content);
  content->setAutoFillBackground(false);
  follow_end(this);
  connect(earlier_, &QPushButton::clicked, this, &Transcript::show_earlier);
  connect(&conversation, &Conversation::turns_changed, this, &Transcript::rebuild_from);
  connect(&conversation, &Conversation::last_turn_changed, this, [this] { views_.back()->refresh(); });
}

void Transcript::rebuild_from(size_t first) {
  const auto discard = [this](std::vector<TurnView*>::iterator view) {
    (*view)->hide();
    (*view)->deleteLater();  // One of its buttons may have caused this.
    views_.erase(view);
  };
  const size_t count = conversation_.turns().size();
  while (!views_.empty() && first_shown_ + views_.size() > first) discard(views_.end() - 1);
  const size_t oldest = count - std::min(count, kTurnsAtOnce);
  for (; !views_.empty() && first_shown_ < oldest; ++first_shown_) discard(views_.begin());
  if (views_.empty()) first_shown_ = oldest;
  if (!views_.empty()) views_.back()->refresh();
  for (size_t index = first_shown_ + views_.size(); index < count; ++index) {
    turns_->addWidget(views_.emplace_back(new TurnView(conversation_, index, commands_)));
  }
  earlier_->setHidden(first_shown_ == 0);
  verticalScrollBar()->setValue(verticalScrollBar()->maximum());
}

void Transcript::show_earlier() {
  for (size_t added = 0; added < kTurnsAtOnce && first_shown_ > 0; ++added) {
    views_.insert(views_.begin(), new TurnView(conversation_, --first_shown_, commands_));
    turns_->insertWidget(0, views_.front());
  }
  earlier_->setHidden(first_shown_ == 0);
}

}  // namespace lockstep::ui
