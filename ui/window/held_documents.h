#pragma once

#include <functional>

class QWidget;

// Conversations and profiles that are only in memory, because the disk did not take them.
namespace lockstep::ui {

class Session;

bool holds_documents(const Session& session);

/// Calls `settled` once there is none that the user wants to keep, and never if the user backs out.
void settle_documents(QWidget* window, Session& session, const std::function<void()>& settled);

}  // namespace lockstep::ui
