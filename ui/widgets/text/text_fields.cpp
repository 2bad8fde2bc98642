#include "ui/widgets/text/text_fields.h"

#include <QLineEdit>
#include <QMimeData>
#include <QToolTip>
#include <QValidator>
#include <algorithm>

#include "engine/base/units.h"
#include "ui/state/text.h"

namespace lockstep::ui {
namespace {

void show_refusal(QWidget* field, int most_characters, const char* whole = "This field") {
  QToolTip::showText(field->mapToGlobal(field->rect().center()),
                     phrase("That is too long. {} takes {} characters.", whole, format_count(most_characters)), field);
}

/// Its limit lies below the length at which a QLineEdit cuts text off.
class LengthCheck : public QValidator {
 public:
  using QValidator::QValidator;

  State validate(QString& text, int& /*cursor*/) const override {
    return text.size() > kMostLineCharacters ? Invalid : Acceptable;
  }
};

}  // namespace

QLineEdit* make_line_field(const QString& text) {
  auto* field = new QLineEdit(text);
  field->setValidator(new LengthCheck(field));
  QObject::connect(field, &QLineEdit::inputRejected, field, [field] { show_refusal(field, kMostLineCharacters); });
  return field;
}

TextField::TextField() {
  // Wrapping at words takes time with the square of a word's length. The signal comes before the layout.
  connect(document(), &QTextDocument::contentsChange, this, [this] {
    const bool is_long = document()->characterCount() > kMostLineCharacters;
    setWordWrapMode(is_long ? QTextOption::WrapAnywhere : QTextOption::WrapAtWordBoundaryOrAnywhere);
  });
}

void TextField::insertFromMimeData(const QMimeData* source) {
  const QTextCursor cursor = textCursor();
  const int kept = document()->characterCount() - 1 - (cursor.selectionEnd() - cursor.selectionStart());
  const QString text = source->text();
  if (kept + text.size() > kMostTextCharacters) return show_refusal(this, kMostTextCharacters);
  const auto is_long = [](QStringView line) { return line.size() > kMostLineCharacters; };
  if (lineWrapMode() == NoWrap && std::ranges::any_of(QStringView(text).split('\n'), is_long)) {
    return show_refusal(this, kMostLineCharacters, "A line");
  }
  QPlainTextEdit::insertFromMimeData(source);
}

}  // namespace lockstep::ui
