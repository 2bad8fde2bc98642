#pragma once

#include <string>
#include <string_view>

/// `lockstep controller ACTION`, which clients run where a controller is or shall be. It talks on its standard input
/// and output, so that a host needs no open port.
namespace lockstep {

inline constexpr const char* kGatewayCommand = "controller";

inline constexpr const char* kListAction = "list";      ///< Writes a JobList.
inline constexpr const char* kCreateAction = "create";  ///< Starts a controller, and carries bytes as its owner.
inline constexpr const char* kAttachAction = "attach";  ///< Carries bytes to and from a job's controller.
inline constexpr const char* kEndAction = "end";        ///< Ends that by signals, and writes an empty JobList.
inline constexpr const char* kServeAction = "serve";    ///< Is the controller.

/// Call it before any thread is started. A failure is written to the client.
void run_gateway(std::string_view action, const std::string& id);

}  // namespace lockstep
