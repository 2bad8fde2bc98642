#include <algorithm>

#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/operators.h"

namespace lockstep::jinja {
namespace {

Value copy_of(const Value& self, const Arguments& /*arguments*/) { return self; }

Value dict_get(const Value& self, const Arguments& arguments) {
  const Value* entry = self.find(arguments.get(0, "key"));
  return entry != nullptr ? *entry : arguments.get(1, "default", Value());
}

Value dict_items(const Value& self, const Arguments& /*arguments*/) {
  List pairs;
  for (const auto& [key, value] : self.dict()) pairs.push_back(Value::tuple({key, value}));
  return Value(std::move(pairs));
}

Value dict_keys(const Value& self, const Arguments& /*arguments*/) { return Value(self.items()); }

Value dict_values(const Value& self, const Arguments& /*arguments*/) {
  List all;
  for (const auto& entry : self.dict()) all.push_back(entry.second);
  return Value(std::move(all));
}

Value list_count(const Value& self, const Arguments& arguments) {
  return Value(int64_t{std::ranges::count(self.list(), arguments.get(0, "value"))});
}

Value list_index(const Value& self, const Arguments& arguments) {
  const int64_t size = std::ssize(self.list());
  const auto bound = [&](int64_t given) { return std::clamp<int64_t>(given < 0 ? given + size : given, 0, size); };
  const Value wanted = arguments.get(0, "value");
  const int64_t stop = bound(arguments.integer(2, "stop", size));
  for (int64_t at = bound(arguments.integer(1, "start", 0)); at < stop; ++at) {
    if (self.list()[at] == wanted) return Value(at);
  }
  throw bad_input("a list lacks the item that is looked for");
}

Value loop_cycle(const Value& loop, const Arguments& arguments) {
  if (arguments.positional.empty()) throw bad_input("a cycle needs an item");
  return arguments.positional[loop.members().at("index0").integer() % std::ssize(arguments.positional)];
}

Value loop_changed(const Value& loop, const Arguments& arguments) {
  constexpr const char* kLastSeen = "(last seen)";
  const Value seen = Value::tuple(arguments.positional);
  const bool changed = subscript(loop, Value(kLastSeen)) != seen;
  loop.set_member(kLastSeen, seen);
  return Value(changed);
}

void move_cycler(const Value& cycler, int64_t position) {
  const List& items = cycler.members().at("items").list();
  cycler.set_member("pos", Value(position % std::ssize(items)));
  cycler.set_member("current", items[position % std::ssize(items)]);
}

Value cycler_next(const Value& cycler, const Arguments& /*arguments*/) {
  Value current = cycler.members().at("current");
  move_cycler(cycler, cycler.members().at("pos").integer() + 1);
  return current;
}

Value cycler_reset(const Value& cycler, const Arguments& /*arguments*/) {
  move_cycler(cycler, 0);
  return {};
}

}  // namespace

Value call_method(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins kOfDict = {
      {"copy", copy_of}, {"get", dict_get}, {"items", dict_items}, {"keys", dict_keys}, {"values", dict_values}};
  static const Builtins kOfList = {{"copy", copy_of}, {"count", list_count}, {"index", list_index}};
  static const Builtins kOfLoop = {{"changed", loop_changed}, {"cycle", loop_cycle}};
  static const Builtins kOfCycler = {{"next", cycler_next}, {"reset", cycler_reset}};
  if (subject.is(Kind::String)) {
    const Value result = look_up(string_methods(), "string method", name)(subject, arguments);
    return result.is(Kind::String) ? result.as(subject.subtype()) : result;
  }
  if (subject.is(Kind::Dict)) return look_up(kOfDict, "dictionary method", name)(subject, arguments);
  if (subject.is(Kind::List)) return look_up(kOfList, "list method", name)(subject, arguments);
  if (subject.is(Subtype::Loop)) return look_up(kOfLoop, "loop method", name)(subject, arguments);
  if (subject.is(Subtype::Cycler)) return look_up(kOfCycler, "cycler method", name)(subject, arguments);
  throw bad_input("{} has no method '{}'", subject.describe(), name);
}

}  // namespace lockstep::jinja
