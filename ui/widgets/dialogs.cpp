#include "ui/widgets/dialogs.h"

#include <QBoxLayout>
#include <QFileDialog>
#include <QLabel>
#include <QLineEdit>
#include <QMessageBox>
#include <QPushButton>

#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painting.h"
#include "ui/widgets/text/text_fields.h"

namespace lockstep::ui {

QWidget* ask(QWidget* parent, const QString& question, const QString& explanation, const std::vector<Choice>& choices) {
  auto* box = new QMessageBox(parent);
  box->setAttribute(Qt::WA_DeleteOnClose);
  box->setWindowTitle("Lockstep");
  box->setIconPixmap(make_icon(Icon::Alert, Tone::Warning).pixmap(QSize(32, 32), box->devicePixelRatio()));
  box->setTextFormat(Qt::RichText);
  box->setTextInteractionFlags(Qt::TextSelectableByMouse);
  box->setText("<p><b>" + question.toHtmlEscaped() + "</b></p>" + plain_tip(explanation));
  for (const Choice& choice : choices) {
    const bool safe = &choice == &choices.back();
    QPushButton* button = box->addButton(choice.text, safe ? QMessageBox::RejectRole : QMessageBox::AcceptRole);
    if (safe) {
      box->setDefaultButton(button);
      box->setEscapeButton(button);
    }
    // Queued, so that the dialog has gone before the action opens another one or closes the window.
    QObject::connect(box, &QDialog::finished, parent, [box, button, safe, parent, action = choice.action] {
      const bool chosen = box->clickedButton() == nullptr ? safe : box->clickedButton() == button;
      if (chosen && action) QMetaObject::invokeMethod(parent, action, Qt::QueuedConnection);
    });
  }
  box->open();
  return box;
}

void pick_path(QWidget* parent, const QString& title, PathKind kind, const QString& suggestion,
               const std::function<void(const QString&)>& picked) {
  auto* dialog = new QFileDialog(parent, title);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->resize(820, 480);
  if (kind == PathKind::FileToSave) {
    dialog->setAcceptMode(QFileDialog::AcceptSave);
  } else {
    dialog->setFileMode(kind == PathKind::Folder ? QFileDialog::Directory : QFileDialog::ExistingFile);
  }
  suggestion.endsWith('/') ? dialog->setDirectory(suggestion) : dialog->selectFile(suggestion);
  QObject::connect(dialog, &QFileDialog::fileSelected, parent, picked, Qt::QueuedConnection);
  dialog->open();
}

QWidget* ask_text(QWidget* parent, const TextQuestion& question,
                  const std::function<void(const std::optional<QString>&)>& answered) {
  auto* dialog = new QDialog(parent);
  dialog->setAttribute(Qt::WA_DeleteOnClose);
  dialog->setWindowTitle("Lockstep");
  dialog->setAccessibleName((question.question + "\n" + question.explanation).trimmed());

  QLineEdit* field = make_line_field(question.suggestion);
  field->setEchoMode(question.secret ? QLineEdit::Password : QLineEdit::Normal);
  field->selectAll();
  QPushButton* accept = make_button(question.accept, "primary");
  QPushButton* cancel = make_button("Cancel");
  accept->setDefault(true);
  auto* layout = new QVBoxLayout(dialog);
  layout->setContentsMargins(20, 18, 20, 16);
  layout->setSpacing(kGap);
  layout->addWidget(make_paragraph(question.question, "heading"));
  if (!question.explanation.isEmpty()) layout->addWidget(make_paragraph(question.explanation, "muted"));
  layout->addLayout(captioned(question.caption, field));
  layout->addLayout(row_of({nullptr, cancel, accept}));
  QObject::connect(accept, &QPushButton::clicked, dialog, &QDialog::accept);
  QObject::connect(cancel, &QPushButton::clicked, dialog, &QDialog::reject);
  QObject::connect(dialog, &QDialog::finished, parent, [field, answered](int result) {
    answered(result == QDialog::Accepted ? std::optional(field->text()) : std::nullopt);
  });
  constexpr int kWidth = 440;
  dialog->ensurePolished();
  dialog->resize(kWidth, layout->totalHeightForWidth(kWidth));
  dialog->open();
  return dialog;
}

}  // namespace lockstep::ui
