#include "ui/widgets/field_form.h"

#include <QCheckBox>
#include <QComboBox>
#include <QGridLayout>
#include <QLineEdit>
#include <QStyledItemDelegate>
#include <QWheelEvent>

#include "ui/state/text.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/text/text_fields.h"

namespace lockstep::ui {
namespace {

/// Scrolling past it must not change it.
class SteadyComboBox : public QComboBox {
 protected:
  void wheelEvent(QWheelEvent* event) override { event->ignore(); }
};

}  // namespace

QComboBox* make_combo_box() {
  auto* box = new SteadyComboBox;
  box->setItemDelegate(new QStyledItemDelegate(box));
  box->setFocusPolicy(Qt::StrongFocus);
  box->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
  return box;
}

FieldForm::FieldForm(std::span<const FieldSpec> specs, int columns) {
  auto* grid = new QGridLayout(this);
  grid->setContentsMargins({});
  grid->setSpacing(8);
  for (int column = 0; column < columns; ++column) grid->setColumnStretch(column, 1);
  int cell = 0;
  int captioned_row = -1;
  for (const FieldSpec& spec : specs) {
    const int span = std::min(spec.columns, columns);
    if ((cell % columns) + span > columns) cell += columns - (cell % columns);
    QWidget* control = controls_[spec.key] = make_control(spec);
    control->setToolTip(plain_tip(spec.tip));
    control->setAccessibleDescription(spec.tip);
    control->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    if (spec.kind == FieldKind::Flag) {
      // Beside a captioned field, it lines up with that field and not with its caption.
      if (captioned_row == cell / columns) control->setMinimumHeight(30);
      grid->addWidget(control, cell / columns, cell % columns, 1, span, Qt::AlignBottom);
    } else {
      captioned_row = cell / columns;
      grid->addLayout(captioned(spec.caption, control), cell / columns, cell % columns, 1, span);
    }
    cell += span;
  }
}

QWidget* FieldForm::make_control(const FieldSpec& spec) {
  if (spec.kind == FieldKind::Flag) {
    auto* box = new QCheckBox(spec.caption);
    connect(box, &QCheckBox::toggled, this, &FieldForm::changed);
    return box;
  }
  if (spec.kind == FieldKind::Choice) {
    QComboBox* box = make_combo_box();
    box->addItem(spec.when_empty, QString());
    for (const FieldChoice& choice : spec.choices) box->addItem(choice.name, QString(choice.value));
    connect(box, &QComboBox::currentIndexChanged, this, &FieldForm::changed);
    return box;
  }
  QLineEdit* field = make_line_field();
  field->setPlaceholderText(spec.when_empty);
  if (spec.kind == FieldKind::Secret) field->setEchoMode(QLineEdit::PasswordEchoOnEdit);
  connect(field, &QLineEdit::textChanged, this, &FieldForm::changed);
  return field;
}

FieldValues FieldForm::values() const {
  FieldValues fields;
  for (const auto [key, widget] : controls_.asKeyValueRange()) {
    if (const auto* flag = qobject_cast<QCheckBox*>(widget)) put(fields, key, flag->isChecked() ? kTicked : "");
    if (const auto* choice = qobject_cast<QComboBox*>(widget)) put(fields, key, choice->currentData().toString());
    if (const auto* field = qobject_cast<QLineEdit*>(widget)) put(fields, key, field->text());
  }
  return fields;
}

void FieldForm::set_values(const FieldValues& values) {
  QSignalBlocker quiet(this);
  for (const auto [key, widget] : std::as_const(controls_).asKeyValueRange()) {
    const QString value = values.value(key);
    if (auto* flag = qobject_cast<QCheckBox*>(widget)) flag->setChecked(value == kTicked);
    if (auto* choice = qobject_cast<QComboBox*>(widget)) choice->setCurrentIndex(std::max(choice->findData(value), 0));
    if (auto* field = qobject_cast<QLineEdit*>(widget)) field->setText(value);
  }
  quiet.unblock();
  Q_EMIT changed();
}

}  // namespace lockstep::ui
