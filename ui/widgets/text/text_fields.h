#pragma once

#include <QPlainTextEdit>

class QLineEdit;

// Fields that refuse a paste which would take them beyond their limit, and say so in a tool tip. Qt's own would cut it
// off without a word, or hold up the window for as long as it takes to lay out.
namespace lockstep::ui {

inline constexpr int kMostLineCharacters = 32'000;
inline constexpr int kMostTextCharacters = 4'000'000;

QLineEdit* make_line_field(const QString& text = {});

/// One that does not wrap also refuses a line of more than kMostLineCharacters.
class TextField : public QPlainTextEdit {
 public:
  TextField();

 protected:
  void insertFromMimeData(const QMimeData* source) override;
};

}  // namespace lockstep::ui
