// An incident as a JSON file. Fields that a file lacks keep their defaults, and unknown ones are skipped, so the
// version changes only when a field changes its meaning.

#include <algorithm>
#include <array>
#include <initializer_list>

#include "engine/base/excerpt.h"
#include "engine/base/units.h"
#include "engine/cluster/protocol/fields.h"
#include "engine/cluster/protocol/wire.h"
#include "engine/diagnosis/incidents/incident.h"
#include "engine/diagnosis/incidents/incident_migration.h"
#include "engine/diagnosis/verdicts/fields.h"
#include "engine/os/files.h"

namespace lockstep {

LOCKSTEP_FIELDS(PastVerdict, time, kind, message, outcome);
LOCKSTEP_FIELDS(Incident, program, time, model, plan, verdict, observation, hosts, environment, logs, history,
                open_requests, prompts);

namespace {

constexpr const char* kFormat = "lockstep-incident";
constexpr int kVersion = 2;

constexpr size_t kMaxFileBytes = size_t{64} << 20;
constexpr size_t kMaxListItems = 65536;
constexpr size_t kMaxRanks = 16384;

/// Far beyond any real count, and small enough for sums and differences.
constexpr int64_t kMaxCount = int64_t{1} << 60;

void check_counts(std::initializer_list<int64_t> counts) {
  for (const int64_t count : counts) {
    if (count < 0 || count > kMaxCount) throw bad_input("{} is no count", count);
  }
}

// What a diagnosis calculates with.
void check(const Range& range) { check_counts({range.begin, range.end}); }
void check(const Record& record) { check_counts({record.collective, record.step, record.bytes}); }
void check(const Decay& decay) { check_counts({decay.first_step}); }
void check(const Pace& pace) { check_counts({pace.window_end}); }
void check(const MemoryPlan& plan) {
  check_counts({plan.weight_bytes, plan.kv_bytes, plan.workspace_bytes, plan.overhead_bytes, plan.host_bytes});
}
void check(const StepReads& reads) {
  check_counts(
      {reads.expert_bytes, reads.token_bytes, reads.window_token_bytes, reads.state_bytes, reads.fetched_bytes});
  if (reads.expert_share < 0 || reads.expert_share > 1) throw bad_input("{} is no share", reads.expert_share);
}

// Enumerations are stored by name, so that their order in the source is free.
std::string_view stored_name(auto value) { return to_string(value); }
std::string_view stored_name(DeviceKind kind) { return kind == DeviceKind::Cuda ? "cuda" : "cpu"; }
std::string_view stored_name(ProcessState state) {
  return state == ProcessState::Alive ? "alive" : state == ProcessState::Stopped ? "stopped" : "exited";
}
std::string_view stored_name(ErrorKind kind) {
  return kind == ErrorKind::Environment ? "environment" : kind == ErrorKind::BadInput ? "bad input" : "fault";
}
std::string_view stored_name(Code code) {
  constexpr std::array kNames{"none", "int4", "int5", "int6", "int8", "nonlinear4", "e2m1", "e4m3"};
  return kNames.at(static_cast<size_t>(code));
}
std::string_view stored_name(GroupScale scale) {
  constexpr std::array kNames{"none", "float", "two-level", "e4m3", "e8m0"};
  return kNames.at(static_cast<size_t>(scale));
}
std::string_view stored_name(ErrorCode code) {
  constexpr std::array kNames{"other", "prompt too long", "crashes ranks", "model lost", "start failed"};
  return kNames.at(static_cast<size_t>(code));
}

template <typename Enum>
Enum read_name(const Json& json) {
  for (auto number = static_cast<int>(Values<Enum>::kFirst); number <= static_cast<int>(Values<Enum>::kLast);
       ++number) {
    if (json == stored_name(static_cast<Enum>(number))) return static_cast<Enum>(number);
  }
  throw bad_input("{} is no known kind", excerpt(dump_json(json)));
}

Site read_site(const Json& json) {
  const std::optional<Site> site = json.is_string() ? parse_site(json.get<std::string>()) : std::nullopt;
  if (!site) throw bad_input("{} is no known site", excerpt(dump_json(json)));
  return *site;
}

template <typename T>
Json to_stored(const T& value) {
  if constexpr (std::same_as<T, Site>) {
    return to_string(value);
  } else if constexpr (std::is_enum_v<T>) {
    return stored_name(value);
  } else if constexpr (Described<T>) {
    Json json = Json::object();
    std::string_view names = Fields<T>::kFieldNames;
    std::apply([&](const auto&... field) { ((json[take_name(names)] = to_stored(field)), ...); }, Fields<T>::of(value));
    return json;
  } else if constexpr (requires { value.has_value(); }) {
    return value ? to_stored(*value) : Json();
  } else if constexpr (requires(T list) { list.emplace_back(); }) {
    Json json = Json::array();
    for (const auto& element : value) json.push_back(to_stored(element));
    return json;
  } else {
    return to_wire(value);
  }
}

template <typename T>
void read_into(std::optional<T>& target, const Json& json);
template <typename T>
void read_into(std::vector<T>& target, const Json& json);

template <typename T>
void read_into(T& target, const Json& json) {
  if constexpr (std::same_as<T, Site>) {
    target = read_site(json);
  } else if constexpr (std::is_enum_v<T>) {
    target = read_name<T>(json);
  } else if constexpr (Described<T>) {
    if (!json.is_object()) throw unexpected(json, "an object");
    std::string_view names = Fields<T>::kFieldNames;
    const auto read_field = [&](auto& field) {
      if (const auto found = json.find(take_name(names)); found != json.end()) read_into(field, *found);
    };
    std::apply([&](auto&... field) { (read_field(field), ...); }, Fields<T>::of(target));
  } else {
    target = from_wire<T>(json);
  }
  if constexpr (requires { check(target); }) check(target);
}

template <typename T>
void read_into(std::optional<T>& target, const Json& json) {
  if (!json.is_null()) read_into(target.emplace(), json);
}

template <typename T>
void read_into(std::vector<T>& target, const Json& json) {
  if (!json.is_array()) throw unexpected(json, "an array");
  if (json.size() > kMaxListItems) throw bad_input("a list has more than {} items", format_count(kMaxListItems));
  for (const Json& element : json) read_into(target.emplace_back(), element);
}

// It follows the field lists, so that a new field cannot be forgotten.
template <typename T>
void redact_texts(T& value, const Secrets& secrets) {
  const auto visit = [&](auto&... part) { (redact_texts(part, secrets), ...); };
  if constexpr (std::same_as<T, std::string>) {
    value = secrets.redact(value);
  } else if constexpr (Described<T>) {
    std::apply(visit, Fields<T>::of(value));
  } else if constexpr (requires { value.has_value(); }) {
    if (value) visit(*value);
  } else if constexpr (requires { value.valueless_by_exception(); }) {
    std::visit(visit, value);
  } else if constexpr (requires { value.emplace_back(); }) {
    std::ranges::for_each(value, visit);
  }
}

void check_ranks(const Incident& incident) {
  const JobPlan& plan = incident.plan;
  if (plan.ranks.size() > kMaxRanks) throw bad_input("it has more than {} ranks", format_count(kMaxRanks));
  const auto count = static_cast<int>(plan.ranks.size());
  int next = 0;
  for (int stage = 0; stage < std::ssize(plan.stages); ++stage) {
    const Range ranks = plan.stages[stage].ranks;
    if (ranks.begin != next || ranks.end <= next || ranks.end > count)
      throw bad_input("its stages do not fit its ranks");
    for (; next < ranks.end; ++next) {
      if (plan.ranks[next].rank != next || plan.ranks[next].stage != stage) throw bad_input("rank {} is amiss", next);
    }
  }
  if (count == 0 || next != count) throw bad_input("its plan is incomplete");
  if (std::ssize(incident.observation.ranks) != count) throw bad_input("it lacks an observation for each rank");
  for (int rank = 0; rank < count; ++rank) {
    const std::optional<RankStatus>& status = incident.observation.ranks[rank].status;
    if (status && status->rank != rank) throw bad_input("the report of rank {} is amiss", rank);
  }
  const auto is_outside = [&](int rank) { return rank < 0 || rank >= count; };
  if (std::ranges::any_of(incident.verdict.ranks, is_outside) ||
      std::ranges::any_of(incident.verdict.waiting, is_outside)) {
    throw bad_input("its verdict names a rank outside the job");
  }
}

}  // namespace

Incident load_incident(const std::filesystem::path& file) {
  Json json = read_json_file(file, kMaxFileBytes);
  if (!json.contains("format") || json["format"] != kFormat) {
    throw bad_input("{} is not an incident file of Lockstep.", file.string());
  }
  if (const Json version = json.value("version", Json()); version == 1) {
    migrate_incident_from_version_1(json);
  } else if (version != kVersion) {
    throw bad_input(
        "{} is an incident file of version {}, and this Lockstep reads up to version {}. Use the one that wrote it.",
        file.string(), excerpt(dump_json(version)), kVersion);
  }
  try {
    Incident incident;
    read_into(incident, json);
    if (!json.contains("verdict")) throw bad_input("it has no verdict");
    check_ranks(incident);
    return incident;
  } catch (const std::exception& error) {
    throw bad_input("The incident file {} is damaged: {}.", file.string(), error.what());
  }
}

void redact(Incident& incident, const Secrets& secrets) { redact_texts(incident, secrets); }

void save_incident(const Incident& incident, const std::filesystem::path& file) {
  Json json = to_stored(incident);
  json["format"] = kFormat;
  json["version"] = kVersion;
  write_private_file(file, dump_json(json) + "\n");
}

}  // namespace lockstep
