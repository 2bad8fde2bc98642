#pragma once

class QMenu;
class QWidget;

// The running job answers others too. Both run beside its controller, so they are detached with it.
namespace lockstep::ui {

class Session;

/// Answers a folder of prompts, with progress and each file's error.
QWidget* make_batch_card(Session& session, QMenu& menu);

/// Switches the HTTP API on and off.
QWidget* make_api_card(Session& session, QMenu& menu);

}  // namespace lockstep::ui
