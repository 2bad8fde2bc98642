#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "engine/inference/text/jinja/builtins.h"
#include "engine/inference/text/jinja/characters.h"
#include "engine/inference/text/jinja/numbers.h"
#include "engine/inference/text/jinja/operators.h"
#include "engine/inference/text/jinja/print.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

/// What is left for a filter or test that another one calls.
Arguments after(const Arguments& arguments, size_t used) {
  const List& all = arguments.positional;
  return {List(all.begin() + static_cast<int64_t>(std::min(used, all.size())), all.end()), arguments.named};
}

/// Calling something for each item multiplies the work.
List items_to_pass(const Value& subject, const Arguments& arguments) {
  List items = subject.truth() ? subject.items() : List();
  WorkLimit::charge(std::ssize(items) * (kLeastWeight + arguments.weight()));
  return items;
}

/// Follows a path such as "function.name" or "parts.0". No path is the item itself.
Value attribute_of(Value item, const Value& path, const Value& fallback = Value()) {
  if (path.is_absent()) return item;
  for (const Value& key : path.is(Kind::String) ? call_method("split", path, {{Value(".")}}).items() : List{path}) {
    const auto index = key.is(Kind::String) ? parse_integer(key.string(), 10) : std::nullopt;
    item = subscript(item, index ? Value(*index) : key);
    if (item.is(Kind::Undefined) && !fallback.is_absent()) item = fallback;
  }
  return item;
}

Value sort_key(const Value& value, const Value& case_sensitive) {
  return value.is(Kind::String) && !case_sensitive.truth() ? change_case(value.text(), Casing::Lower) : value;
}

bool sorts_before(const Value& left, const Value& right) {
  WorkLimit::charge(std::min(left.weight(), right.weight()));
  return is_less(left, right);
}

/// Items by their keys. Those with equal keys keep their order. Unlike std::sort, a tree stays within its memory when
/// NaN makes the order inconsistent.
using Sorted = std::multimap<Value, Value, decltype(&sorts_before)>;

template <typename KeyMaker>
Value sorted_by(List items, bool reversed, const KeyMaker& key_of) {
  if (reversed) std::ranges::reverse(items);
  Sorted sorted(sorts_before);
  for (const Value& item : items) sorted.emplace(key_of(item), item);
  std::ranges::transform(sorted, items.begin(), &Sorted::value_type::second);
  if (reversed) std::ranges::reverse(items);
  return Value(std::move(items));
}

Value sort_items(const Value& subject, const Arguments& arguments) {
  const Value attribute = arguments.get(2, "attribute");
  const List paths =
      attribute.is(Kind::String) ? call_method("split", attribute, {{Value(",")}}).items() : List{attribute};
  return sorted_by(items_to_pass(subject, arguments), arguments.get(0, "reverse").truth(), [&](const Value& item) {
    List keys;
    for (const Value& path : paths)
      keys.push_back(sort_key(attribute_of(item, path), arguments.get(1, "case_sensitive")));
    return Value(std::move(keys));
  });
}

Value sort_dict(const Value& subject, const Arguments& arguments) {
  const std::string by = arguments.get(1, "by", Value("key")).string();
  if (by != "key" && by != "value") throw bad_input("a dictionary is sorted by 'key' or by 'value'");
  return sorted_by(call_method("items", subject, {}).items(), arguments.get(2, "reverse").truth(),
                   [&](const Value& pair) {
                     return sort_key(pair.list()[by == "key" ? 0 : 1], arguments.get(0, "case_sensitive"));
                   });
}

Value group_by(const Value& subject, const Arguments& arguments) {
  const auto grouper_of = [&](const Value& item) {
    return attribute_of(item, arguments.get(0, "attribute"), arguments.get(1, "default"));
  };
  std::map<Value, List, decltype(&sorts_before)> members(sorts_before);
  for (const Value& item : items_to_pass(subject, arguments)) {
    members[sort_key(grouper_of(item), arguments.get(2, "case_sensitive"))].push_back(item);
  }
  List groups;
  for (const auto& entry : members) {
    groups.push_back(Value(List{grouper_of(entry.second.front()), Value(entry.second)}).as(Subtype::Group));
  }
  return Value(std::move(groups));
}

/// For `unique`, `min` and `max`, which take the same arguments.
Value compared_part(const Value& item, const Arguments& arguments) {
  return sort_key(attribute_of(item, arguments.get(1, "attribute")), arguments.get(0, "case_sensitive"));
}

Value unique_items(const Value& subject, const Arguments& arguments) {
  std::set<std::string> seen;
  List kept;
  for (const Value& item : items_to_pass(subject, arguments)) {
    Value key = compared_part(item, arguments);
    if (key.is_number() && std::abs(key.number()) < 0x1p53) key = Value(key.number());  // 1 == 1.0 == true
    if (seen.insert(to_repr(key).string()).second) kept.push_back(item);
  }
  return Value::generator(std::move(kept));
}

template <bool Largest>
Value extreme(const Value& subject, const Arguments& arguments) {
  const List items = items_to_pass(subject, arguments);
  Value best = Value::undefined(Largest ? "max" : "min");
  Value best_key;
  for (const Value& item : items) {
    const Value key = compared_part(item, arguments);
    if (&item != items.data() && !(Largest ? sorts_before(best_key, key) : sorts_before(key, best_key))) continue;
    best = item;
    best_key = key;
  }
  return best;
}

Value sum_items(const Value& subject, const Arguments& arguments) {
  Value total = arguments.get(1, "start", Value(int64_t{0}));
  for (const Value& item : items_to_pass(subject, arguments)) {
    total = apply_operator("+", total, attribute_of(item, arguments.get(0, "attribute")));
    WorkLimit::charge(total.weight());
  }
  return total;
}

Value in_batches(const Value& subject, const Arguments& arguments) {
  const int64_t size = arguments.get(0, "linecount").integer();
  const Value filler = arguments.get(1, "fill_with");
  List batches;
  List batch;
  for (const Value& item : subject.items()) {
    if (std::ssize(batch) == size) append(batches, Value(std::exchange(batch, {})));
    batch.push_back(item);
  }
  while (!batch.empty() && !filler.is_absent() && std::ssize(batch) < size) append(batch, filler);
  if (!batch.empty()) batches.emplace_back(std::move(batch));
  return Value::generator(std::move(batches));
}

Value in_slices(const Value& subject, const Arguments& arguments) {
  const int64_t count = arguments.get(0, "slices").integer();
  if (count == 0) throw bad_input("a list cannot be cut into zero slices");
  const Value filler = arguments.get(1, "fill_with");
  const List items = subject.items();
  List slices;
  auto next = items.begin();
  for (int64_t i = 0; i < count; ++i) {
    const bool is_longer = i < std::ssize(items) % count;
    List part(next, next + std::ssize(items) / count + int64_t{is_longer});
    next += std::ssize(part);
    if (!is_longer && !filler.is_absent()) part.push_back(filler);
    append(slices, Value(std::move(part)));
  }
  return Value::generator(std::move(slices));
}

template <bool Wanted, bool ByAttribute>
Value select(const Value& subject, const Arguments& arguments) {
  const size_t test_position = ByAttribute ? 1 : 0;
  const Value test = arguments.get(test_position, "test");
  const Arguments test_arguments = after(arguments, test_position + 1);
  List kept;
  for (const Value& item : items_to_pass(subject, arguments)) {
    const Value tested = ByAttribute ? attribute_of(item, arguments.get(0, "attribute")) : item;
    const bool passes = test.is_absent() ? tested.truth() : apply_test(test.string(), tested, test_arguments);
    if (passes == Wanted) kept.push_back(item);
  }
  return Value::generator(std::move(kept));
}

Value map(const Value& subject, const Arguments& arguments) {
  const Value filter = arguments.get(0, "filter");
  if (filter == Value("map")) throw bad_input("the filter 'map' cannot apply itself");
  const Value attribute = arguments.get(kByNameOnly, "attribute");
  const bool by_attribute = filter.is_absent() && !attribute.is_absent();
  List results;
  int64_t weight = 0;
  for (const Value& item : items_to_pass(subject, arguments)) {
    results.push_back(by_attribute ? attribute_of(item, attribute, arguments.get(kByNameOnly, "default"))
                                   : apply_filter(filter.string(), item, after(arguments, 1)));
    check_weight(weight += results.back().weight());
  }
  return Value::generator(std::move(results));
}

Value join(const Value& subject, const Arguments& arguments) {
  List texts;
  for (const Value& item : items_to_pass(subject, arguments)) {
    texts.push_back(to_text(attribute_of(item, arguments.get(1, "attribute"))));
  }
  return call_method("join", to_text(arguments.get(0, "d")).as(Subtype::Plain), {{Value(std::move(texts))}});
}

Value length(const Value& subject, const Arguments& /*arguments*/) { return Value(length_of(subject)); }

Value pairs_of(const Value& subject, const Arguments& /*arguments*/) {
  return Value::generator(subject.is(Kind::Undefined) ? List() : call_method("items", subject, {}).items());
}

template <int64_t Index>
Value item_number(const Value& subject, const Arguments& /*arguments*/) {
  return subscript(Value(subject.items()), Value(Index));
}

Value reverse(const Value& subject, const Arguments& /*arguments*/) {
  const Value backwards(int64_t{-1});
  if (subject.is(Kind::String)) return slice(subject, Value(), Value(), backwards);
  return slice(Value(subject.items()), Value(), Value(), backwards).as(Subtype::Generator);
}

Value to_list(const Value& subject, const Arguments& /*arguments*/) { return Value(subject.items()); }

}  // namespace

const Builtins& sequence_filters() {
  static const Builtins kFilters = {
      {"batch", in_batches},
      {"count", length},
      {"dictsort", sort_dict},
      {"first", item_number<0>},
      {"groupby", group_by},
      {"items", pairs_of},
      {"join", join},
      {"last", item_number<-1>},
      {"length", length},
      {"list", to_list},
      {"map", map},
      {"max", extreme<true>},
      {"min", extreme<false>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"reverse", reverse},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"slice", in_slices},
      {"sort", sort_items},
      {"sum", sum_items},
      {"unique", unique_items},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
