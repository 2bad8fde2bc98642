#include "ui/state/job/services.h"

#include <chrono>

#include "engine/base/files.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/client.h"
#include "engine/job/daemon/finder.h"

namespace lockstep::ui {
namespace {

std::filesystem::path user_folder(const char* variable, const char* under_home) {
  const std::optional<std::string> given = environment_variable(variable);
  return (given ? std::filesystem::path(*given) : home_folder() / under_home) / "lockstep";
}

}  // namespace

Services engine_services(const std::filesystem::path& node_program) {
  return {
      .open_job = [node_program](JobHandlers handlers) { return open_job_client(node_program, std::move(handlers)); },
      .attach_to_job =
          [node_program](JobHandlers handlers, const ControllerPlace& place, const std::string& id) {
            return attach_to_job(node_program, std::move(handlers), place, id);
          },
      .make_controller = [node_program](EventSink sink) { return start_controller(node_program, std::move(sink)); },
      .find_jobs = [node_program](
                       const std::vector<ControllerPlace>& places,
                       const std::stop_token& cancel) { return find_jobs(node_program, places, {}, cancel); },
      .now_seconds =
          [] { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); },
      .config_folder = user_folder("XDG_CONFIG_HOME", ".config"),
      .data_folder = user_folder("XDG_DATA_HOME", ".local/share"),
  };
}

}  // namespace lockstep::ui
