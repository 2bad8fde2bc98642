#include "engine/serving/batch_loop.h"

#include <variant>

namespace lockstep {

void require_text(const RankReady& model, bool chat) {
  if (!model.has_tokenizer) throw bad_input("The model has no tokenizer, so it cannot take text.");
  if (chat && !model.has_chat_template) {
    throw bad_input("The model has no usable chat template. Choose a chat or instruct model, or send plain prompts.");
  }
}

void answer_batch(BatchRun& batch, Controller& controller, const std::function<std::optional<Event>()>& next_event,
                  const std::stop_token& stop) {
  try {
    // The plan alone may show that there is nothing to do.
    for (bool ready = false;;) {
      if (ready && !stop.stop_requested()) batch.advance(controller);
      if (batch.done()) break;
      // Answers that have arrived are written even after a request to stop.
      const std::optional<Event> event = next_event();
      if (event ? std::holds_alternative<JobEnded>(*event) : stop.stop_requested()) break;
      if (!event) continue;
      batch.handle(*event);
      if (const auto* loaded = std::get_if<JobReady>(&*event)) {
        require_text(loaded->model, batch.options().chat);
        ready = true;
      }
    }
  } catch (...) {
    batch.cancel(controller);
    try {
      batch.publish();
    } catch (const Error&) {  // The first failure matters more, and the next run finds the results.
    }
    throw;
  }
  batch.cancel(controller);
  batch.publish();
}

}  // namespace lockstep
