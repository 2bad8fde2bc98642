#pragma once

#include <QWidget>
#include <array>

class QLabel;

namespace lockstep {
struct JobPlan;
}

namespace lockstep::ui {

/// The context, KV cache and step that a plan has chosen, each with its reason.
class PlanSizes : public QWidget {
 public:
  PlanSizes();
  void set_plan(const JobPlan& plan);

 private:
  struct Size {
    QLabel* value = nullptr;
    QLabel* reason = nullptr;
  };

  std::array<Size, 4> sizes_;
};

}  // namespace lockstep::ui
