#pragma once

#include "engine/job/job_options.h"
#include "ui/state/fields/fields.h"

// A job's options as the launch form and profiles hold them. The keys are the names of the command line's options.
namespace lockstep::ui {

inline constexpr const char* kModelKey = "model";
inline constexpr const char* kHostfileKey = "hostfile";
inline constexpr const char* kIncludeKey = "include";

/// The first of these are in sight, and the rest are folded away.
std::span<const FieldSpec> job_specs();
inline constexpr size_t kCommonJobSpecs = 9;

FieldValues job_fields(const JobOptions& job);

/// `base`, with the model and all that job_specs() lists taken from `fields`. A senseless value is bad input.
JobOptions read_job(const FieldValues& fields, JobOptions base);

}  // namespace lockstep::ui
