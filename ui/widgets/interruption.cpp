#include "ui/widgets/interruption.h"

#include <QStringList>
#include <array>

#include "engine/base/units.h"
#include "engine/job/daemon/job_summary.h"
#include "ui/state/job/job.h"
#include "ui/state/text.h"
#include "ui/widgets/dialogs.h"

namespace lockstep::ui {
namespace {

struct InterruptionWords {
  const char* question;
  const char* consent;
  const char* for_clients;
  const char* for_batch;
};

/// By Interruption.
constexpr std::array<InterruptionWords, 3> kInterruptionWords{{
    {"Stop a job that is in use?", "Stop anyway", "lose their open calls, and can make no more",
     "stops. Run it again to carry on from there"},
    {"Restart a job that is in use?", "Restart anyway", "get no tokens until the model has loaded again",
     "pauses until the model has loaded again"},
    {"Cause a fault in a job that is in use?", "Run the drill",
     "wait for a restart and then meet the fault: their calls may hang, fail or get wrong answers",
     "meets the fault too, and may stop or write wrong answers"},
}};

/// Who else uses the job, and what that would mean for them. Empty if nobody would notice.
QString describe_affected(const Job& job, Interruption interruption) {
  const JobState& state = job.state();
  const JobSummary& summary = job.summary();
  if (!state.active() || state.phase == JobPhase::Stopping) return {};
  // Whoever waits for a job that stands still can only gain from a restart.
  if (interruption == Interruption::Restart && state.halted()) return {};

  const InterruptionWords& words = kInterruptionWords.at(static_cast<size_t>(interruption));
  QStringList lines;
  if (summary.api_url) lines.push_back(phrase("Clients of the API at {} {}.", *summary.api_url, words.for_clients));
  if (const std::optional<BatchSummary>& batch = summary.batch; batch && !batch->ended) {
    const std::string rest =
        batch->progress ? fmt::format(", with {} to go,", format_count(batch->progress->open)) : "";
    lines.push_back(phrase("The batch of {}{} {}.", batch->input.native(), rest, words.for_batch));
  }
  if (lines.empty()) return {};
  const int open = summary.running_sequences + summary.waiting_sequences;
  lines.push_back(open > 0 ? phrase("Open now: {}.", counted(open, "answer")) : "No answer is open now.");
  return lines.join("\n\n");
}

}  // namespace

QString with_affected(const QString& text, const Job& job) {
  const QString affected = describe_affected(job, Interruption::Stop);
  return affected.isEmpty() ? text : text + "\n\nThe job is in use. If you stop it:\n\n" + affected;
}

void confirm_interruption(QWidget* parent, const Job& job, Interruption interruption,
                          const std::function<void()>& proceed) {
  const QString affected = describe_affected(job, interruption);
  if (affected.isEmpty()) return proceed();
  const InterruptionWords& words = kInterruptionWords.at(static_cast<size_t>(interruption));
  const auto consent = [&job, proceed] {
    if (job.state().active()) proceed();
  };
  ask(parent, words.question, affected, {{words.consent, consent}, {"Cancel"}});
}

}  // namespace lockstep::ui
