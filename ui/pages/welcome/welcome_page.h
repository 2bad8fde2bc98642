#pragma once

#include <QString>
#include <functional>

class QWidget;

namespace lockstep::ui {

struct FirstSteps {
  QString model;  ///< That running on this computer starts.
  std::function<void()> run_here;
  std::function<void()> open_hostfile;
  std::function<void()> add_hosts;
};

/// What a first run starts on.
QWidget* make_welcome_page(const FirstSteps& steps);

}  // namespace lockstep::ui
