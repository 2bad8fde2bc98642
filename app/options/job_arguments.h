#pragma once

#include "app/options/command_line.h"
#include "engine/controller/job_options.h"

namespace lockstep {

/// --include, --exclude, --num-nodes and --num-gpus.
void declare_filter_options(const OptionGroup& command, HostFilter& filter);

/// The options of every program that plans or starts a job. Whether they go together is the controller's to say.
void declare_job_options(const OptionGroup& command, JobOptions& job);

}  // namespace lockstep
