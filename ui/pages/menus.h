#pragma once

class QMenu;

namespace lockstep::ui {

/// Every command is in one of these, and so in the command palette too.
struct Menus {
  QMenu& file;
  QMenu& cluster;
  QMenu& job;
  QMenu& prompt;
  QMenu& diagnose;
  QMenu& drill;
  QMenu& view;
};

}  // namespace lockstep::ui
