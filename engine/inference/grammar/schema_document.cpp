#include "engine/inference/grammar/schema_document.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"

namespace lockstep {
namespace {

constexpr std::array kSchemaTypes = {"object", "array", "string", "number", "integer", "boolean", "null"};
constexpr int kMaxReferenceHops = 16;
constexpr size_t kMaxTargetBytes = size_t{16} << 20;  // Of all references, as often as each is followed.
constexpr size_t kMaxPlaceBytes = 200;

bool have_distinct_values(const std::vector<Subschema>& schemas) {
  std::map<Json, const Subschema*> owners;
  return std::ranges::all_of(schemas, [&](const Subschema& schema) {
    const std::optional<std::vector<JsonView>> values = schema.values();
    return values && std::ranges::all_of(*values, [&](JsonView value) {
             return owners.emplace(Json::parse(value.text()), &schema).first->second == &schema;
           });
  });
}

}  // namespace

Subschema::Subschema(JsonView json, std::string_view pointer) : place(excerpt(pointer, kMaxPlaceBytes)) {
  if (!json.is_object() && json.text() != "true") {
    throw bad_input("the schema at {} must be an object or true, not {}.", place, excerpt(json.text()));
  }
  for (auto& [name, value] : json.members()) keywords.insert_or_assign(std::move(name), value);
}

std::optional<JsonView> Subschema::find(const std::string& keyword) const {
  return has(keyword) ? std::optional(keywords.at(keyword)) : std::nullopt;
}

Subschema Subschema::child(const std::string& keyword) const { return {keywords.at(keyword), place + "/" + keyword}; }

std::vector<Subschema> Subschema::children(const std::string& keyword) const {
  std::vector<Subschema> all;
  for (const JsonView item : keywords.at(keyword).elements()) {
    all.emplace_back(item, fmt::format("{}/{}/{}", place, keyword, all.size()));
  }
  if (all.empty()) throw refusal(keyword, "must be a list of schemas");
  return all;
}

std::optional<std::vector<JsonView>> Subschema::values() const {
  if (has("const")) return std::vector{keywords.at("const")};
  return has("enum") ? std::optional(keywords.at("enum").elements()) : std::nullopt;
}

std::vector<std::string> Subschema::types() const {
  const std::optional<JsonView> given = find("type");
  if (!given) return {kSchemaTypes.begin(), kSchemaTypes.end()};
  std::vector<std::string> names;
  for (const JsonView type : given->is_array() ? given->elements() : std::vector{*given}) {
    const std::string name = type.is_string() ? type.string() : "";
    if (std::ranges::count(kSchemaTypes, name) == 0 || std::ranges::count(names, name) > 0) {
      throw refusal("type", fmt::format("cannot be {}", excerpt(given->text())));
    }
    names.push_back(name);
  }
  if (names.empty()) throw refusal("type", "names no type");
  return names;
}

std::set<std::string> Subschema::required() const {
  std::set<std::string> names;
  const std::optional<JsonView> list = find("required");
  if (!list) return names;
  const std::vector<JsonView> items = list->elements();
  if (!list->is_array() || !std::ranges::all_of(items, &JsonView::is_string)) {
    throw refusal("required", "must be a list of names");
  }
  for (const JsonView name : items) names.insert(name.string());
  return names;
}

Error Subschema::refusal(std::string_view keyword, std::string_view problem) const {
  return bad_input(R"(the schema's "{}" at {} {}.)", keyword, place, problem);
}

std::string schema_type_of(JsonView value) {
  const Json parsed = Json::parse(value.text());
  const bool is_whole = parsed.is_number() && parsed.get<double>() == std::floor(parsed.get<double>());
  return is_whole ? "integer" : parsed.type_name();
}

const std::map<std::string, JsonView>& SchemaDocument::index_of(JsonView container) {
  const auto [entry, is_new] = indexes_.try_emplace(container.text().data());
  std::map<std::string, JsonView>& index = entry->second;
  if (!is_new) return index;
  for (auto& [name, value] : container.members()) index.insert_or_assign(std::move(name), value);
  for (const JsonView item : container.elements()) index.emplace(std::to_string(index.size()), item);
  return index;
}

Subschema SchemaDocument::target_of(const Subschema& schema) {
  const JsonView reference = schema.keywords.at("$ref");
  const std::string pointer = reference.is_string() ? percent_decoded(reference.string()) : "";
  const std::vector<std::string_view> steps = split_at(pointer, '/');
  if (steps.front() != "#") throw schema.refusal("$ref", R"(must point into the schema itself, like "#/$defs/name")");
  JsonView target = root_;
  for (const std::string_view step : std::span(steps).subspan(1)) {
    const auto& index = index_of(target);
    const auto found = index.find(replace_all(replace_all(step, "~1", "/"), "~0", "~"));
    if (found == index.end())
      throw schema.refusal("$ref", fmt::format("points to {}, which is missing", excerpt(pointer)));
    target = found->second;
  }
  if ((bytes_read_ += target.text().size()) > kMaxTargetBytes) throw schema.refusal("$ref", "is one too many");
  return {target, pointer};
}

/// What stands beside a reference can only narrow it, so what holds for the result holds for `schema`.
Subschema SchemaDocument::dereferenced(Subschema schema) {
  for (int hops = 0; hops < kMaxReferenceHops; ++hops) {
    if (!schema.has("$ref") && !schema.has("allOf")) break;
    schema = schema.has("$ref") ? target_of(schema) : schema.children("allOf").front();
  }
  return schema;
}

std::set<std::string> SchemaDocument::possible_types(const Subschema& schema) {
  const Subschema target = dereferenced(schema);
  const std::optional<std::vector<JsonView>> values = target.values();
  std::vector<std::string> types = values ? std::vector<std::string>() : target.types();
  if (values) std::ranges::transform(*values, std::back_inserter(types), schema_type_of);
  return {types.begin(), types.end()};
}

bool SchemaDocument::have_discriminator(const std::vector<Subschema>& objects) {
  std::map<std::string, std::vector<Subschema>> candidates;
  for (const Subschema& object : objects) {
    if (!object.has("properties")) return false;
    const auto& properties = index_of(object.keywords.at("properties"));
    for (const std::string& name : object.required()) {
      if (properties.contains(name)) candidates[name].push_back(dereferenced({properties.at(name), object.place}));
    }
  }
  return std::ranges::any_of(candidates, [&](const auto& candidate) {
    return candidate.second.size() == objects.size() && have_distinct_values(candidate.second);
  });
}

bool SchemaDocument::are_exclusive(const std::vector<Subschema>& schemas) {
  std::map<std::string, std::vector<Subschema>> by_type;
  for (const Subschema& schema : schemas) {
    std::set<std::string> types = possible_types(schema);
    if (types.erase("integer") > 0) types.insert("number");
    for (const std::string& type : types) by_type[type].push_back(dereferenced(schema));
  }
  return std::ranges::all_of(by_type, [this](const auto& entry) {
    const auto& [type, rivals] = entry;
    return rivals.size() == 1 || have_distinct_values(rivals) || (type == "object" && have_discriminator(rivals));
  });
}

}  // namespace lockstep
