#include "engine/inference/grammar/schema.h"

#include <algorithm>
#include <array>
#include <deque>
#include <span>

#include <fmt/format.h>

#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/inference/grammar/pattern.h"
#include "engine/inference/grammar/schema_document.h"

namespace lockstep {
namespace {

// xgrammar recurses once for each subschema on a path, and for each byte of a name.
constexpr int kMaxSubschemas = 5000;
constexpr size_t kMaxPropertyNameBytes = 1024;

constexpr std::array kUnsupportedKeywords = {
    "not", "if", "dependencies", "dependentRequired", "dependentSchemas", "contains", "$dynamicRef", "$recursiveRef"};

/// Each says all there is to say of a value, so nothing but "type" may stand beside it.
constexpr std::array kSoleKeywords = {"$ref", "const", "enum", "anyOf", "oneOf", "allOf"};

/// The keywords that constrain one type, with spaces between them. All others are annotations.
constexpr auto kKeywordsOfTypes = std::to_array<std::pair<const char*, std::string_view>>({
    {"object",
     "properties required additionalProperties unevaluatedProperties patternProperties propertyNames minProperties "
     "maxProperties"},
    {"array", "items prefixItems additionalItems unevaluatedItems minItems maxItems uniqueItems"},
    {"string", "pattern minLength maxLength"},
    {"number", "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf"},
});

constexpr std::array kEnforcedFormats = {"date",     "time", "date-time", "duration", "email",
                                         "hostname", "ipv4", "ipv6",      "uuid",     "uri"};

using Keywords = std::initializer_list<const char*>;

std::optional<std::string> first_of(const Subschema& schema, const auto& keywords) {
  const auto found =
      std::ranges::find_if(keywords, [&](std::string_view name) { return schema.has(std::string(name)); });
  return found == std::end(keywords) ? std::nullopt : std::optional<std::string>(*found);
}

void refuse_beside(const Subschema& schema, std::string_view keyword, const auto& others) {
  if (const auto other = first_of(schema, others)) {
    throw schema.refusal(*other, fmt::format(R"(is not supported beside "{}")", keyword));
  }
}

bool admits(const std::vector<std::string>& types, const std::string& type) {
  return std::ranges::count(types, type) > 0 || (type == "integer" && std::ranges::count(types, "number") > 0);
}

void copy_bounds(const Subschema& schema, Keywords keywords, JsonObjectWriter& out) {
  for (const char* keyword : keywords) {
    const std::optional<JsonView> value = schema.find(keyword);
    if (!value) continue;
    if (!admits({"number"}, schema_type_of(*value))) throw schema.refusal(keyword, "must be a number");
    out.add(keyword, value->text());
  }
}

bool holds(const Subschema& schema, const std::string& keyword, std::string_view json) {
  return schema.has(keyword) && schema.keywords.at(keyword).text() == json;
}

/// Without "type", a keyword for objects is taken to ask for an object, and so on.
std::vector<std::string> intended_types(const Subschema& schema) {
  if (schema.has("type")) return schema.types();
  std::vector<std::string> types;
  for (const auto& [type, keywords] : kKeywordsOfTypes) {
    if (first_of(schema, split_at(keywords, ' '))) types.emplace_back(type);
  }
  return types;
}

JsonObjectWriter with_list(std::string_view keyword, const auto& items) {
  return JsonObjectWriter().add(keyword, fmt::format("[{}]", fmt::join(items, ",")));
}

JsonObjectWriter rewrite_values(const Subschema& schema) {
  const std::vector<std::string> types = schema.types();
  const std::vector<JsonView> values = schema.values().value();
  std::vector<std::string_view> kept;
  for (const JsonView value : values) {
    if (admits(types, schema_type_of(value))) kept.push_back(value.text());
  }
  if (kept.empty()) throw schema.refusal(schema.has("const") ? "const" : "enum", "has no value of its type");
  return with_list("enum", kept);
}

void rewrite_string(const Subschema& schema, ArgumentStyle style, JsonObjectWriter& out) {
  constexpr std::array kLengths = {"minLength", "maxLength"};
  const std::optional<JsonView> format = schema.find("format");
  if (const std::optional<JsonView> pattern = schema.find("pattern")) {
    if (!pattern->is_string()) throw schema.refusal("pattern", "must be a string");
    refuse_beside(schema, "pattern", kLengths);
    out.add("pattern", to_json_string(whole_string_pattern(pattern->string())));
  } else if (format && format->is_string() && std::ranges::count(kEnforcedFormats, format->string()) > 0) {
    // No format has an empty string.
    refuse_beside(schema, "format", std::span(kLengths).subspan(holds(schema, "minLength", "1") ? 1 : 0));
    out.add("format", format->text());
  } else if (style == ArgumentStyle::Gemma && first_of(schema, kLengths)) {
    // xgrammar cannot both count and keep out Gemma's quotation mark, which starts with '<'.
    const auto bound = [&](const char* name, std::string_view usual) {
      return schema.find(name).value_or(JsonView(usual)).text();
    };
    const std::string counted = fmt::format("[^<]{{{},{}}}", bound("minLength", "0"), bound("maxLength", ""));
    out.add("pattern", to_json_string(whole_string_pattern(counted)));
  } else {
    copy_bounds(schema, {"minLength", "maxLength"}, out);
  }
}

/// Writes a schema anew, from only those keywords and combinations that xgrammar enforces in full.
class SchemaRewriter {
 public:
  SchemaRewriter(JsonView root, ArgumentStyle style) : root_(root, "#"), document_(root), style_(style) {}

  std::string rewrite_all() {
    JsonObjectWriter root = rewrite(root_);
    JsonObjectWriter definitions;
    for (size_t at = 0; at < targets_.size(); ++at) definitions.add(std::to_string(at), rewrite(targets_[at]).text());
    return root.add("$defs", definitions.text()).text();
  }

 private:
  JsonObjectWriter rewrite(const Subschema& schema) {
    if (++subschemas_ > kMaxSubschemas) throw bad_input("a schema may have {} subschemas.", kMaxSubschemas);
    if (const auto keyword = first_of(schema, kUnsupportedKeywords)) throw schema.refusal(*keyword, "is not supported");
    if (const auto keyword = first_of(schema, kSoleKeywords)) return rewrite_sole(schema, *keyword);
    const std::vector<std::string> types = intended_types(schema);
    if (types.size() <= 1) return types.empty() ? JsonObjectWriter() : rewrite_as(schema, types.front());
    std::vector<std::string> choices(types.size());
    std::ranges::transform(types, choices.begin(), [&](const auto& type) { return rewrite_as(schema, type).text(); });
    return with_list("anyOf", choices);
  }

  std::vector<std::string> rewrite_each(const std::vector<Subschema>& schemas) {
    std::vector<std::string> texts(schemas.size());
    std::ranges::transform(schemas, texts.begin(), [this](const Subschema& schema) { return rewrite(schema).text(); });
    return texts;
  }

  JsonObjectWriter rewrite_sole(const Subschema& schema, const std::string& keyword) {
    for (const auto& [type, keywords] : kKeywordsOfTypes) refuse_beside(schema, keyword, split_at(keywords, ' '));
    std::vector<std::string_view> rivals(kSoleKeywords.begin(), kSoleKeywords.end());
    std::erase(rivals, keyword);
    // Pydantic writes a literal both ways.
    if (keyword == "const" && schema.has("enum") &&
        std::ranges::count(schema.keywords.at("enum").elements(), schema.keywords.at(keyword).text(), &JsonView::text) >
            0) {
      std::erase(rivals, "enum");
    }
    refuse_beside(schema, keyword, rivals);
    if (schema.values()) return rewrite_values(schema);
    if (keyword == "$ref" && !schema.has("type")) return reference_of(schema);

    const auto parts = keyword == "$ref" ? std::vector{document_.target_of(schema)} : schema.children(keyword);
    if (schema.has("type")) check_types(schema, keyword, parts);
    if (keyword == "$ref") return reference_of(schema);
    if (keyword == "allOf" && parts.size() > 1) throw schema.refusal(keyword, "is supported with only one schema");
    if (keyword == "oneOf" && !document_.are_exclusive(parts)) {
      throw schema.refusal(keyword, R"(needs choices that differ in type or in a required constant. Use "anyOf")");
    }
    return parts.size() == 1 ? rewrite(parts.front()) : with_list("anyOf", rewrite_each(parts));
  }

  void check_types(const Subschema& schema, const std::string& keyword, const std::vector<Subschema>& parts) {
    const auto is_admitted = [types = schema.types()](const std::string& type) { return admits(types, type); };
    for (const Subschema& part : parts) {
      if (std::ranges::all_of(document_.possible_types(part), is_admitted)) continue;
      throw schema.refusal("type", fmt::format(R"(must also stand in each schema of "{}")", keyword));
    }
  }

  JsonObjectWriter reference_of(const Subschema& schema) {
    const auto [entry, is_new] = target_numbers_.emplace(schema.keywords.at("$ref").text(), targets_.size());
    if (is_new) targets_.push_back(document_.target_of(schema));
    return JsonObjectWriter().add("$ref", fmt::format(R"("#/$defs/{}")", entry->second));
  }

  JsonObjectWriter rewrite_as(const Subschema& schema, const std::string& type) {
    JsonObjectWriter out;
    out.add("type", to_json_string(type));
    if (type == "object") rewrite_object(schema, out);
    if (type == "array") rewrite_array(schema, out);
    if (type == "string") rewrite_string(schema, style_, out);
    if (type == "number" && schema.has("multipleOf"))
      throw schema.refusal("multipleOf", "is supported only for integers");
    if (type == "number" || type == "integer") {
      copy_bounds(schema, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}, out);
    }
    return out;
  }

  /// What the first of these keywords says of the members or items that nothing else describes.
  std::string rewrite_rest(const Subschema& schema, Keywords keywords, bool is_open_by_default) {
    const std::optional<std::string> keyword = first_of(schema, keywords);
    if (!keyword) return is_open_by_default ? "{}" : "false";
    return holds(schema, *keyword, "false") ? "false" : rewrite(schema.child(*keyword)).text();
  }

  void rewrite_array(const Subschema& schema, JsonObjectWriter& out) {
    if (holds(schema, "uniqueItems", "true")) throw schema.refusal("uniqueItems", "is not supported");
    // Before the draft of 2020, a list in "items" was the prefix.
    const bool has_old_prefix = schema.has("items") && schema.keywords.at("items").is_array();
    if (has_old_prefix) refuse_beside(schema, "items", Keywords{"prefixItems"});
    const bool has_prefix = has_old_prefix || schema.has("prefixItems");
    if (has_prefix) {
      const auto prefix = rewrite_each(schema.children(has_old_prefix ? "items" : "prefixItems"));
      out.add("prefixItems", fmt::format("[{}]", fmt::join(prefix, ",")));
    }
    out.add("items",
            rewrite_rest(schema, {has_old_prefix ? "additionalItems" : "items", "unevaluatedItems"}, !has_prefix));
    copy_bounds(schema, {"minItems", "maxItems"}, out);
  }

  /// An object that lists properties gets no others, unless its schema says so.
  void rewrite_object(const Subschema& schema, JsonObjectWriter& out) {
    const Keywords rest_keywords = {"additionalProperties", "unevaluatedProperties"};
    const std::string rest =
        rewrite_rest(schema, rest_keywords, !first_of(schema, Keywords{"properties", "patternProperties"}));
    const std::set<std::string> required = schema.required();
    const bool names_any = add_properties(schema, required, !first_of(schema, rest_keywords) || rest == "{}", out);
    if (names_any) refuse_beside(schema, "properties", Keywords{"patternProperties", "propertyNames"});

    if (schema.has("patternProperties")) {
      refuse_beside(schema, "patternProperties", Keywords{"propertyNames"});
      const auto patterns = schema.keywords.at("patternProperties").members();
      if (patterns.size() != 1) throw schema.refusal("patternProperties", "is supported with only one pattern");
      const auto& [pattern, value] = patterns.front();
      const std::string rewritten = rewrite({value, schema.place + "/patternProperties"}).text();
      out.add("patternProperties", JsonObjectWriter().add(whole_string_pattern(pattern), rewritten).text());
    } else if (schema.has("propertyNames") && rest != "false") {
      Subschema names = schema.child("propertyNames");
      names.keywords.emplace("type", JsonView(R"("string")"));
      out.add("propertyNames", rewrite(names).text());
    }
    out.add("additionalProperties", schema.has("patternProperties") ? "false" : rest);

    // A grammar cannot keep free names from repeating.
    const int least =
        schema.has("minProperties") ? parse_digits(schema.keywords.at("minProperties").text()).value_or(0) : 0;
    if ((rest != "false" || schema.has("patternProperties")) && least > std::max<int64_t>(1, std::ssize(required))) {
      throw schema.refusal("minProperties", "may be at most 1 where names are free");
    }
    if (const std::optional<JsonView> names = schema.find("required")) out.add("required", names->text());
    copy_bounds(schema, {"minProperties", "maxProperties"}, out);
  }

  /// Returns whether there are any. With `takes_unlisted`, a required name need not be listed, and has any value.
  bool add_properties(const Subschema& schema, std::set<std::string> required, bool takes_unlisted,
                      JsonObjectWriter& out) {
    const JsonView listed = schema.find("properties").value_or(JsonView("{}"));
    if (!listed.is_object()) throw schema.refusal("properties", "must be an object");
    JsonObjectWriter properties;
    std::set<std::string> names;
    const auto add = [&](const std::string& name, const std::string& value) {
      if (name.size() > kMaxPropertyNameBytes) {
        throw schema.refusal("properties", fmt::format("may have names of {} bytes", kMaxPropertyNameBytes));
      }
      if (!names.insert(name).second)
        throw schema.refusal("properties", fmt::format("has {} twice", to_json_string(name)));
      properties.add(name, value);
    };
    auto members = listed.members();
    if (style_ == ArgumentStyle::Gemma) {  // Its template sorts arguments, so that is the order that it has learnt.
      std::ranges::sort(members, {}, [](const auto& member) { return ascii_lowercase(member.first); });
    }
    for (const auto& [name, value] : members) {
      add(name, rewrite({value, fmt::format("{}/properties/{}", schema.place, name)}).text());
      required.erase(name);
    }
    for (const std::string& name : required) {
      if (!takes_unlisted) {
        throw schema.refusal("required",
                             fmt::format(R"(has {}, which "properties" lacks)", excerpt(to_json_string(name))));
      }
      add(name, "{}");
    }
    out.add("properties", properties.text());
    return !names.empty();
  }

  Subschema root_;
  SchemaDocument document_;
  ArgumentStyle style_;
  std::map<std::string_view, size_t> target_numbers_;
  std::deque<Subschema> targets_;  ///< Of references. They are rewritten afterwards, so cycles do no harm.
  int subschemas_ = 0;
};

}  // namespace

std::string enforceable_schema(std::string_view schema, ArgumentStyle style) {
  return SchemaRewriter(JsonView::checked(schema, "The schema"), style).rewrite_all();
}

}  // namespace lockstep
