#pragma once

#include "ui/state/cluster/host_query.h"
#include "ui/state/fields/fields.h"
#include "ui/widgets/controls.h"

class QLineEdit;
class QRadioButton;

namespace lockstep::ui {

class FieldForm;
class Session;

/// What to run, and where.
class JobForm : public Card {
  Q_OBJECT

 public:
  explicit JobForm(Session& session);

  /// With the hostfile's path and its ticked slots, if the job runs on those.
  FieldValues values() const;

  /// Opens the values' hostfile, if they have one, and calls `done` once all is in place. `filter` stands in for their
  /// ticked slots.
  void set_values(const FieldValues& values, const std::optional<HostFilter>& filter = {},
                  const std::function<void()>& done = {});

  /// Throws bad input if a field makes no sense.
  JobOptions options() const;

  /// Leaves out what makes no sense, for a question that does not depend on it.
  JobOptions options_for_probes() const;
  bool uses_hostfile() const;
  void run_on_this_computer();

  /// Whether the model's name is only partly typed.
  bool is_typing_model() const;

  /// What is missing for a launch; empty if nothing is.
  QString obstacle() const;

  void set_locked(bool locked);

 Q_SIGNALS:
  void changed();

 private:
  QLayout* make_model_row();
  QLayout* make_place_rows();
  void browse();
  void refresh();

  Session& session_;
  HostQuery browsing_;
  QWidget* fields_;
  QLineEdit* model_;
  QRadioButton* on_this_computer_;
  QRadioButton* on_hosts_;
  QLabel* hostfile_;
  FieldForm* common_;
  QPushButton* unfold_;
  FieldForm* folded_;
};

}  // namespace lockstep::ui
