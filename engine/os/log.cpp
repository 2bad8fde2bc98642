#include "engine/os/log.h"

#include <memory>

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace lockstep {
namespace {

spdlog::logger& logger() {
  // It is never destroyed, since a thread may still log while the process exits.
  static spdlog::logger* const instance = [] {
    auto* made = new spdlog::logger("", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made->set_pattern("%Y-%m-%dT%T.%eZ [%l] %v", spdlog::pattern_time_type::utc);  // Hosts may differ in time zone.
    return made;
  }();
  return *instance;
}

}  // namespace

void log_info(std::string_view text) { logger().log(spdlog::level::info, text); }
void log_warning(std::string_view text) { logger().log(spdlog::level::warn, text); }
void log_error(std::string_view text) { logger().log(spdlog::level::err, text); }

}  // namespace lockstep
