#include "engine/api/drill.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::string_view kExample = "rank=1,step=3,site=layer.1.mlp.output,fault=stall";

template <typename Integer>
Integer parse_number(std::string_view key, std::string_view text) {
  Integer value = 0;
  const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (status != std::errc{} || end != text.data() + text.size() || value < 0) {
    throw bad_input("The drill's {} must be a whole number from 0, not '{}'.", key, text);
  }
  return value;
}

DrillFault parse_fault(std::string_view name) {
  if (name == "stall") return DrillFault::Stall;
  if (name == "crash") return DrillFault::Crash;
  if (name == "corrupt") return DrillFault::Corrupt;
  if (name == "nan") return DrillFault::NaN;
  if (name == "skip") return DrillFault::Skip;
  if (name == "slow") return DrillFault::Slow;
  if (name == "miscompute") return DrillFault::Miscompute;
  if (name == "decay") return DrillFault::Decay;
  throw bad_input(
      "There is no drill '{}'. The faults are stall, crash, skip, corrupt, nan, slow, miscompute and decay.", name);
}

}  // namespace

Drill parse_drill(std::string_view specification) {
  std::map<std::string_view, std::string_view> values;
  for (size_t begin = 0; begin < specification.size();) {
    const size_t end = std::min(specification.find(',', begin), specification.size());
    const std::string_view part = specification.substr(begin, end - begin);
    const size_t equals = part.find('=');
    const std::string_view key = trim_blanks(part.substr(0, equals));
    if (equals == std::string_view::npos || (key != "rank" && key != "step" && key != "site" && key != "fault")) {
      throw bad_input("'{}' is no part of a drill. Write one like {}.", part, kExample);
    }
    if (!values.emplace(key, trim_blanks(part.substr(equals + 1))).second) {
      throw bad_input("The drill gives its {} twice.", key);
    }
    begin = end + 1;
  }
  for (const std::string_view key : {"rank", "step", "site", "fault"}) {
    if (!values.contains(key)) throw bad_input("The drill has no {}. Write one like {}.", key, kExample);
  }
  const std::optional<Site> site = parse_site(values["site"]);
  if (!site) {
    throw bad_input(
        "There is no site '{}'. The sites are embedding, stage.N.input, logits, and layer.N. followed by "
        "attention.heads, attention.output, mlp.hidden or mlp.output.",
        values["site"]);
  }
  return {parse_number<int>("rank", values["rank"]), parse_number<int64_t>("step", values["step"]), *site,
          parse_fault(values["fault"])};
}

}  // namespace lockstep
