#pragma once

#include <QTextEdit>

namespace lockstep::ui {

class Conversation;
struct Turn;

/// Shows a conversation as it grows. Prompts and answers are only ever inserted as plain text.
class Transcript : public QTextEdit {
 public:
  explicit Transcript(const Conversation& conversation);

 protected:
  void paintEvent(QPaintEvent* event) override;
  void changeEvent(QEvent* event) override;

 private:
  void rebuild();
  void begin_turn(const Turn& turn);

  /// Adds the new part of the last turn's answer, and rewrites the status beneath it.
  void continue_turn(const Turn& turn);

  const Conversation& conversation_;
  qsizetype shown_answer_size_ = 0;
  int answer_end_ = 0;  ///< A position in the document.
};

}  // namespace lockstep::ui
