#pragma once

#include "engine/controller/job_options.h"
#include "ui/widgets/controls.h"

class QComboBox;
class QRadioButton;
class QSpinBox;

namespace lockstep::ui {

class ClusterPage;

/// What to run, and where.
class JobForm : public Card {
  Q_OBJECT

 public:
  /// `given` fills the form. Those of its options that the form does not show apply to every launch.
  JobForm(JobOptions given, const ClusterPage& cluster);

  JobOptions options() const;
  bool uses_hostfile() const;

  /// What is missing for a launch; empty if nothing is.
  QString obstacle() const;

  void set_locked(bool locked);

 Q_SIGNALS:
  void changed();

 private:
  QLayout* make_model_row();
  QLayout* make_place_rows();
  QLayout* make_option_rows();
  void refresh();

  JobOptions given_;
  const ClusterPage& cluster_;
  QWidget* fields_;
  QComboBox* model_;
  QRadioButton* on_this_computer_;
  QRadioButton* on_hosts_;
  QSpinBox* ranks_;
  QLabel* hostfile_;
  QComboBox* device_;
  QComboBox* type_;
  QSpinBox* context_;
  QSpinBox* stages_;
};

}  // namespace lockstep::ui
