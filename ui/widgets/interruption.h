#pragma once

#include <QString>
#include <cstdint>
#include <functional>

class QWidget;

// A job may work for others besides the window: the clients of its API, and a batch.
namespace lockstep::ui {

class Job;

enum class Interruption : uint8_t { Stop, Restart, Drill };

/// `text`, and after it who is affected by stopping the job.
QString with_affected(const QString& text, const Job& job);

/// Calls `proceed` at once if nobody else is affected. Otherwise it asks, and calls it only if the job is still there.
void confirm_interruption(QWidget* parent, const Job& job, Interruption interruption,
                          const std::function<void()>& proceed);

}  // namespace lockstep::ui
