#include "engine/base/json_view.h"

#include <nlohmann/json.hpp>

#include "engine/base/json.h"
#include "engine/base/strings.h"

namespace lockstep {

JsonView::JsonView(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text_ = trim_blanks(text.substr(0, text.find('\0')));  // The parser ends at a zero byte.
}

JsonView JsonView::checked(std::string_view text, std::string_view source) {
  parse_json(text, source);
  return JsonView(text);
}

std::string JsonView::string() const {
  const bool has_escapes = text_.find('\\') != std::string_view::npos;
  return has_escapes ? Json::parse(text_).get<std::string>() : std::string(text_.substr(1, text_.size() - 2));
}

/// An array's elements, or an object's keys and values in turn.
std::vector<JsonView> JsonView::items() const {
  std::vector<JsonView> found;
  size_t begin = 1;
  int depth = 0;
  for (size_t at = 1; at < text_.size(); ++at) {
    const char byte = text_[at];
    const bool closes = byte == ']' || byte == '}';
    if (byte == '"') {
      while (text_[++at] != '"') at += text_[at] == '\\' ? 1 : 0;
    } else if (depth == 0 && (closes || byte == ',' || byte == ':')) {
      if (const JsonView item(text_.substr(begin, at - begin)); !item.text_.empty()) found.push_back(item);
      begin = at + 1;
    } else if (closes || byte == '[' || byte == '{') {
      depth += closes ? -1 : 1;
    }
  }
  return found;
}

std::vector<JsonView> JsonView::elements() const { return is_array() ? items() : std::vector<JsonView>(); }

std::vector<std::pair<std::string, JsonView>> JsonView::members() const {
  std::vector<std::pair<std::string, JsonView>> pairs;
  if (!is_object()) return pairs;
  const std::vector<JsonView> all = items();
  for (size_t at = 0; at < all.size(); at += 2) pairs.emplace_back(all[at].string(), all[at + 1]);
  return pairs;
}

std::optional<JsonView> JsonView::member(std::string_view name) const {
  std::optional<JsonView> found;
  for (const auto& [key, value] : members()) {
    if (key == name) found = value;
  }
  return found;
}

std::string to_json_string(std::string_view text) { return dump_json(text); }

JsonObjectWriter& JsonObjectWriter::add(std::string_view name, std::string_view json) {
  members_.append(members_.empty() ? "" : ", ").append(to_json_string(name)).append(": ").append(json);
  return *this;
}

}  // namespace lockstep
