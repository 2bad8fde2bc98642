#pragma once

#include <QJsonObject>
#include <QMap>
#include <QStringList>
#include <optional>
#include <span>
#include <vector>

namespace lockstep::ui {

/// A form's values as they were typed, by key. An empty value is left out, and means the default. Profiles, settings
/// and conversations keep options in this shape, so that files outlast changes to the engine's structs.
using FieldValues = QMap<QString, QString>;

/// The value of a ticked flag.
inline constexpr const char* kTicked = "yes";

enum class FieldKind : uint8_t { Text, Secret, Choice, Flag };

struct FieldChoice {
  const char* value;
  const char* name;
};

struct FieldSpec {
  const char* key;
  const char* caption;
  const char* when_empty;  ///< What the default is called.
  const char* tip;
  FieldKind kind = FieldKind::Text;
  std::vector<FieldChoice> choices;  ///< Besides the default.
  int columns = 1;                   ///< That it takes of its form.
};

/// Reads values. One that makes no sense is bad input, named by its caption.
class FieldReader {
 public:
  FieldReader(const FieldValues& fields, std::span<const FieldSpec> specs) : fields_(fields), specs_(specs) {}

  std::string text(const char* key) const { return fields_.value(key).trimmed().toStdString(); }
  bool flag(const char* key) const { return fields_.value(key) == kTicked; }
  std::optional<double> number(const char* key) const;
  std::optional<int> whole(const char* key, int least = 0) const;
  std::optional<uint64_t> unsigned_whole(const char* key) const;
  [[noreturn]] void refuse(const char* key, const std::string& expected) const;

 private:
  const FieldValues& fields_;
  std::span<const FieldSpec> specs_;
};

/// Sets a value, or leaves out an empty one.
void put(FieldValues& fields, const QString& key, const QString& value);

QJsonObject to_json(const FieldValues& fields);
FieldValues to_fields(const QJsonValue& json);

/// "Temperature 0.5 · Seed 7", of the fields that are set.
QString summarize(const FieldValues& fields, std::span<const FieldSpec> specs);

}  // namespace lockstep::ui
