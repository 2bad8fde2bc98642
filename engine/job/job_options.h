#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/api/drill.h"
#include "engine/api/plan.h"
#include "engine/cluster/hostfile/hostfile.h"

namespace lockstep {

/// What to do about a fault.
struct FaultOptions {
  std::optional<std::filesystem::path> incident_folder;  ///< The default is in the user's state folder.
  bool keeps_prompts = false;                            ///< In incident files.
  bool recover = false;                                  ///< Restart without being told to.
  int restart_limit = 3;
  std::optional<double> stall_seconds;      ///< In place of the limit that follows from a step's size.
  double stall_grace_seconds = 10;          ///< How long a named stall may last, before a restart or a command's end.
  std::optional<double> probation_seconds;  ///< Until restarts are regained, and a left-out device is tried again.
};

/// Something that a restart leaves out.
struct AvoidedDevice {
  std::string host;
  std::optional<std::string> uuid;  ///< Of a GPU; empty for one of the host's CPU ranks. Nothing for the whole host.
  int index = 0;                    ///< The GPU's number, or which of the CPU ranks it is.
  std::optional<int> port;          ///< The hostfile's, which tells hosts of one name apart.

  bool operator==(const AvoidedDevice&) const = default;
};

/// For an audit: this many hosts, and this many slots of each host, move from the front to the back.
struct Rotation {
  int hosts = 0;
  int slots = 0;
};

/// What to run, and where.
struct JobOptions {
  std::string model;                              ///< A hub name, or a folder on the hosts.
  std::optional<std::filesystem::path> hostfile;  ///< Without one, the job runs on this computer.
  HostFilter filter;
  std::optional<int> ranks;  ///< On this computer. The default is one for each GPU, or `default_cpu_ranks`.
  int default_cpu_ranks = 1;
  std::optional<DeviceKind> device;  ///< The default is the GPUs, where a host has any.
  PlanOptions plan;
  std::optional<std::filesystem::path> ssh_config;
  bool random_weights = false;
  std::optional<Drill> drill;
  FaultOptions faults;
  double reconnect_seconds = 60;  ///< How long ranks outlast a silent controller, which tries as long to get back.
  bool copy_libraries = false;    ///< Send NCCL and cuBLAS to hosts that lack them, or differ.
  std::vector<AvoidedDevice> avoided;
  Rotation rotation;
  std::vector<Host> hosts;  ///< If any, they are what read_hosts() gave, and `hostfile` is only a label.
  std::vector<std::string> variable_notes;  ///< For the user: the files from which those hosts have variables.
  bool identifies_model = false;            ///< Asks for JobPlanned::model_digest, even if the job cannot be restarted.
  std::string lora;                         ///< A PEFT adapter over the model, named as that is. Empty for none.
  Range ports;                              ///< On which ranks may listen. Empty for any.
  std::string draft_model;                  ///< A smaller model that drafts, named as the model is. Empty for none.
};

}  // namespace lockstep
