#include "engine/serving/verify/recipe.h"

#include <nlohmann/json.hpp>

#include "engine/serving/batch/batch_result.h"

namespace lockstep {

nlohmann::ordered_json recipe_fields(const JobOptions& job, const JobPlanned& planned, GenerationOptions generation,
                                     bool chat) {
  using Ordered = nlohmann::ordered_json;
  if (generation.max_new_tokens == 0) generation.max_new_tokens.reset();  // The empty answer shows it.
  generation.seed.reset();  // The sequence has it, whether it was given or drawn.
  Ordered settings = Ordered::parse(batch_settings({.job = job, .generation = std::move(generation), .chat = chat}));
  for (const char* name : {"model", "lora"}) settings.erase(name);
  Ordered recipe{{"format", kBatchFormat}, {"settings", std::move(settings)}};
  for (const auto& [name, json] : provenance_fields(provenance_of(planned))) recipe[name] = Ordered::parse(json);
  return recipe;
}

std::string job_recipe(const JobPlanned& planned) {
  JobOptions job;
  job.plan.engine = planned.plan.engine;
  return recipe_fields(job, planned, {}, /*chat=*/true).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace lockstep
