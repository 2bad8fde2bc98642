#include "ui/state/job/services.h"

#include "engine/job/clocks.h"
#include "engine/job/controller.h"
#include "engine/job/daemon/client.h"
#include "engine/job/daemon/finder.h"
#include "engine/os/folders.h"

namespace lockstep::ui {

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
      .now_seconds = steady_seconds,
      .config_folder = user_folder(UserFolder::Config) / "lockstep",
      .data_folder = user_folder(UserFolder::Data) / "lockstep",
  };
}

}  // namespace lockstep::ui
