#pragma once

#include <QString>
#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "engine/job/controller.h"

namespace lockstep {
class JobClient;
struct ControllerPlace;
struct JobHandlers;
struct JobsFound;
}  // namespace lockstep

namespace lockstep::ui {

/// All that the window takes from the world, so that a test can stand in for any of it.
struct Services {
  std::function<std::unique_ptr<JobClient>(JobHandlers)> open_job;
  std::function<std::unique_ptr<JobClient>(JobHandlers, const ControllerPlace&, const std::string& id)> attach_to_job;

  /// In this process: for surveys, checks, plans and audits.
  ControllerFactory make_controller;

  // These wait, and so are called on a worker.
  std::function<std::vector<JobsFound>(const std::vector<ControllerPlace>&, const std::stop_token&)> find_jobs;
  std::function<void(const QString& title, const QString& text)> notify_desktop;  ///< Optional.

  std::function<double()> now_seconds;
  std::filesystem::path config_folder;  ///< Settings and profiles.
  std::filesystem::path data_folder;    ///< Conversations.
};

/// The engine itself, with `node_program` for its ranks, and the user's own folders.
Services engine_services(const std::filesystem::path& node_program);

}  // namespace lockstep::ui
