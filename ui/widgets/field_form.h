#pragma once

#include <QWidget>

#include "ui/state/fields/fields.h"

class QComboBox;

namespace lockstep::ui {

/// A grid of captioned controls, one for each FieldSpec.
class FieldForm : public QWidget {
  Q_OBJECT

 public:
  FieldForm(std::span<const FieldSpec> specs, int columns);

  FieldValues values() const;

  /// Keys that it has no control for are ignored.
  void set_values(const FieldValues& values);
  QWidget* control(const QString& key) const { return controls_.value(key); }

 Q_SIGNALS:
  void changed();

 private:
  QWidget* make_control(const FieldSpec& spec);

  QMap<QString, QWidget*> controls_;
};

/// Its list follows the style sheet, and it is as wide as its layout makes it.
QComboBox* make_combo_box();

}  // namespace lockstep::ui
