#include "ui/state/fields/fields.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"

namespace lockstep::ui {

std::optional<double> FieldReader::number(const char* key) const {
  if (text(key).empty()) return std::nullopt;
  bool read = false;
  const double value = fields_.value(key).replace(',', '.').toDouble(&read);
  if (!read || !std::isfinite(value)) refuse(key, "a number");
  return value;
}

std::optional<int> FieldReader::whole(const char* key, int least) const {
  if (text(key).empty()) return std::nullopt;
  bool read = false;
  const int value = fields_.value(key).toInt(&read);
  if (!read || value < least) refuse(key, fmt::format("a whole number from {}", least));
  return value;
}

std::optional<uint64_t> FieldReader::unsigned_whole(const char* key) const {
  if (text(key).empty()) return std::nullopt;
  bool read = false;
  const uint64_t value = fields_.value(key).toULongLong(&read);
  if (!read) refuse(key, "a whole number from 0");
  return value;
}

void FieldReader::refuse(const char* key, const std::string& expected) const {
  const auto spec = std::ranges::find(specs_, std::string_view(key), &FieldSpec::key);
  throw bad_input("{} must be {}, not '{}'.", spec == specs_.end() ? key : spec->caption, expected, text(key));
}

void put(FieldValues& fields, const QString& key, const QString& value) {
  if (value.isEmpty()) {
    fields.remove(key);
  } else {
    fields[key] = value;
  }
}

QJsonObject to_json(const FieldValues& fields) {
  QJsonObject json;
  for (const auto [key, value] : fields.asKeyValueRange()) json[key] = value;
  return json;
}

FieldValues to_fields(const QJsonValue& json) {
  FieldValues fields;
  const QJsonObject object = json.toObject();
  for (const QString& key : object.keys()) put(fields, key, object.value(key).toString());
  return fields;
}

QString summarize(const FieldValues& fields, std::span<const FieldSpec> specs) {
  constexpr qsizetype kLongestValue = 20;
  QStringList parts;
  for (const FieldSpec& spec : specs) {
    const QString value = fields.value(spec.key);
    if (value.isEmpty()) continue;
    const bool shows_value = spec.kind != FieldKind::Flag && value.size() <= kLongestValue;
    parts.push_back(spec.caption + (shows_value ? " " + value : QString()));
  }
  return parts.join(" · ");
}

}  // namespace lockstep::ui
