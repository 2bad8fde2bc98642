#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/json_view.h"

namespace lockstep {

/// A schema within a JSON Schema document.
struct Subschema {
  /// Bad input unless `json` is an object or `true`.
  Subschema(JsonView json, std::string_view pointer);

  bool has(const std::string& keyword) const { return keywords.contains(keyword); }
  std::optional<JsonView> find(const std::string& keyword) const;

  /// The schema that a keyword holds, or the schemas of its list.
  Subschema child(const std::string& keyword) const;
  std::vector<Subschema> children(const std::string& keyword) const;

  /// Those of "const" or "enum", if it has either.
  std::optional<std::vector<JsonView>> values() const;

  /// What "type" names, or else all types.
  std::vector<std::string> types() const;
  std::set<std::string> required() const;

  /// "the schema's `keyword` at #/properties/name `problem`."
  [[nodiscard]] Error refusal(std::string_view keyword, std::string_view problem) const;

  std::string place;  ///< Such as "#/properties/name".
  std::map<std::string, JsonView> keywords;
};

/// A value's type, as a schema names it. A whole number is an "integer".
std::string schema_type_of(JsonView value);

/// Finds what references point to, and reasons across them.
class SchemaDocument {
 public:
  explicit SchemaDocument(JsonView root) : root_(root) {}

  /// The target of the schema's "$ref". It must be within the document.
  Subschema target_of(const Subschema& schema);

  /// The types that its values can have.
  std::set<std::string> possible_types(const Subschema& schema);

  /// Whether types, values or a required property with fixed values show that no value fits two of them.
  bool are_exclusive(const std::vector<Subschema>& schemas);

 private:
  const std::map<std::string, JsonView>& index_of(JsonView container);
  Subschema dereferenced(Subschema schema);
  bool have_discriminator(const std::vector<Subschema>& objects);

  JsonView root_;
  size_t bytes_read_ = 0;                                           ///< Of targets.
  std::map<const char*, std::map<std::string, JsonView>> indexes_;  ///< By where their container starts.
};

}  // namespace lockstep
