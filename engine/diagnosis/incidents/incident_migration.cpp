#include "engine/diagnosis/incidents/incident_migration.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <nlohmann/json.hpp>

namespace lockstep {
namespace {

using Names = std::vector<std::string_view>;

/// A member that version 1 stored as a number: its place in `names`. These lists never change.
struct NumberedMember {
  Names owners;  ///< The keys under which its object stands, alone or in a list.
  const char* key;
  Names names;
};

const std::vector<NumberedMember>& numbered_members() {
  static const Names kLinks{"NVLink", "PCIe", "host memory", "loopback", "network"};
  static const std::vector<NumberedMember> kMembers{
      {{"verdict", "history"},
       "kind",
       {"stalled", "mismatch", "transport", "exited", "unreachable", "diverged", "nonfinite", "slow"}},
      {{"records", "fault", "nonfinite", "skipped", "first"}, "kind", {"all-gather", "send", "receive"}},
      {{"site"},
       "kind",
       {"embedding", "stage.{}.input", "layer.{}.attention.heads", "layer.{}.attention.output", "layer.{}.mlp.hidden",
        "layer.{}.mlp.output", "logits"}},
      {{"recorder"}, "phase", {"starting", "loading", "joining", "idle", "running", "halted"}},
      {{"status"}, "process", {"alive", "stopped", "exited"}},
      {{"failure"}, "kind", {"", "environment", "bad input", "fault"}},
      {{"device", "devices"}, "kind", {"cpu", "cuda"}},
      {{"device", "devices"}, "peer_link", kLinks},
      {{"links"}, "kind", kLinks},
      {{"plan"}, "type", {"float32", "bfloat16", "float16"}},
      {{"plan"}, "tuned_for", {"latency", "throughput"}},
      {{"engine"}, "draft", {"none", "lookup"}},
  };
  return kMembers;
}

void rename_member(Json& object, const char* from, const char* to) {
  if (!object.contains(from)) return;
  Json value = std::move(object[from]);
  object.erase(from);
  object[to] = std::move(value);
}

void migrate_object(Json& object, std::string_view owner) {
  for (const auto& [owners, key, names] : numbered_members()) {
    const auto member = object.find(key);
    if (member == object.end() || std::ranges::count(owners, owner) == 0) continue;
    if (member->is_number_unsigned() && *member < names.size()) *member = names[member->get<size_t>()];
  }
  rename_member(object, "portion", "shard_ratio");
  rename_member(object, "sending_plan", "sending");
  rename_member(object, "is_handover", "is_stage_transfer");
  rename_member(object, "int8_weights", "quantisation");
  if (const auto flag = object.find("quantisation"); flag != object.end() && flag->is_boolean()) {
    *flag = flag->get<bool>() ? "int8" : "auto";
  }
  if (owner == "site" && object["kind"].is_string()) {
    std::string name = object["kind"];
    if (const size_t place = name.find("{}"); place != std::string::npos)
      name.replace(place, 2, object["index"].dump());
    object = name;
  }
}

void migrate(Json& json, std::string_view owner) {
  if (json.is_array()) {
    for (Json& element : json) migrate(element, owner);
  } else if (json.is_object()) {
    for (auto& member : json.items()) migrate(member.value(), member.key());
    migrate_object(json, owner);
  }
}

}  // namespace

void migrate_incident_from_version_1(Json& incident) { migrate(incident, ""); }

}  // namespace lockstep
