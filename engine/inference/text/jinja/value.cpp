#include "engine/inference/text/jinja/value.h"

#include <algorithm>
#include <array>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/unicode/utf8.h"
#include "engine/base/units.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {
namespace {

constexpr int64_t kMaxWeight = int64_t{32} << 20;
constexpr int kAppendWork = 4;
constexpr int kCompareWork = 8;
constexpr int kMaxDepth = 64;
constexpr size_t kMaxEntries = 256;  // They are searched one by one.

void pay_for_growth(const MarkedText& text, size_t bytes) {
  check_weight(std::ssize(text) + static_cast<int64_t>(bytes));
  WorkLimit::charge(kAppendWork + static_cast<int64_t>(bytes));
}

}  // namespace

void check_weight(int64_t weight) {
  if (weight > kMaxWeight) throw bad_input("a value grows beyond the limit of {}", format_bytes(kMaxWeight));
}

void append(MarkedText& text, MarkedView more) {
  pay_for_growth(text, more.size());
  text.append(more);
}

void append(MarkedText& text, std::string_view more, bool marked) {
  pay_for_growth(text, more.size());
  text.append(more, marked);
}

void append(List& items, Value item) {
  check_weight(std::ssize(items) * kLeastWeight);
  items.push_back(std::move(item));
}

Value::Value(MarkedText text) {
  check_weight(std::ssize(text));
  WorkLimit::charge(kLeastWeight);
  weight_ += static_cast<int32_t>(text.size());
  content_ = std::make_shared<const MarkedText>(std::move(text));
}

Value::Value(List items) {
  for (const Value& item : items) contain(item);
  content_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict entries) {
  if (entries.size() > kMaxEntries) throw bad_input("a dictionary has more than {} entries", kMaxEntries);
  Dict distinct;
  for (auto& [key, value] : entries) {
    contain(key);
    contain(value);
    const auto earlier = std::ranges::find(distinct, key, &Dict::value_type::first);
    if (earlier != distinct.end()) {
      earlier->second = std::move(value);
    } else {
      distinct.emplace_back(std::move(key), std::move(value));
    }
  }
  content_ = std::make_shared<const Dict>(std::move(distinct));
}

Value::Value(Function function) : content_(std::make_shared<const Function>(std::move(function))) {}

void Value::contain(const Value& part) {
  holds_namespace_ = holds_namespace_ || part.holds_namespace_;
  if (part.depth_ >= kMaxDepth) throw bad_input("a value nests deeper than {} levels", kMaxDepth);
  depth_ = std::max(depth_, static_cast<int16_t>(part.depth_ + 1));
  weight_ += part.weight_;
  check_weight(weight_);
}

Value Value::undefined(std::string_view name) {
  Value value;
  value.content_ = std::make_shared<const Undefined>(Undefined{std::string(name.substr(0, kLeastWeight))});
  return value;
}

Value Value::empty_namespace() {
  Value value;
  value.content_ = std::make_shared<Variables>();
  value.holds_namespace_ = true;
  return value;
}

Value Value::as(Subtype subtype) const {
  Value value = *this;
  value.subtype_ = subtype;
  return value;
}

template <typename T>
const T& Value::expect(const char* wanted) const {
  if (const T* content = std::get_if<T>(&content_)) return *content;
  throw bad_input("{} is needed, not {}", wanted, describe());
}

int64_t Value::integer() const {
  return is(Kind::Boolean) ? static_cast<int64_t>(std::get<bool>(content_)) : expect<int64_t>("an integer");
}

double Value::number() const { return is_integral() ? static_cast<double>(integer()) : expect<double>("a number"); }

const std::string& Value::string() const { return expect<std::shared_ptr<const MarkedText>>("a string")->bytes(); }

MarkedView Value::text() const { return expect<std::shared_ptr<const MarkedText>>("a string")->view(); }

const List& Value::list() const { return *expect<std::shared_ptr<const List>>("a list"); }

const Dict& Value::dict() const { return *expect<std::shared_ptr<const Dict>>("a dictionary"); }

const Variables& Value::members() const { return *expect<std::shared_ptr<Variables>>("a namespace"); }

const Function& Value::function() const { return *expect<std::shared_ptr<const Function>>("a function"); }

void Value::set_member(const std::string& name, Value value) const {
  // A namespace that held itself would never be freed.
  if (value.holds_namespace_) throw bad_input("a namespace cannot be put into another");
  (*expect<std::shared_ptr<Variables>>("a namespace"))[name] = std::move(value);
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (is(Kind::String)) return !string().empty();
  if (is(Kind::List)) return !list().empty() || is(Subtype::Generator);
  if (is(Kind::Dict)) return !dict().empty();
  return !is_absent();
}

List Value::items() const {
  List items;
  if (is(Kind::String)) {
    utf8::for_each(string(), [&](char32_t, std::string_view bytes) { append(items, Value(text().part(bytes))); });
  } else if (is(Kind::Dict)) {
    for (const auto& entry : dict()) items.push_back(entry.first);
  } else if (!is(Kind::Undefined)) {
    items = list();
  }
  return items;
}

const Value* Value::find(const Value& key) const {
  const auto entry = std::ranges::find(dict(), key, &Dict::value_type::first);
  return entry != dict().end() ? &entry->second : nullptr;
}

std::string Value::describe() const {
  if (is(Kind::Undefined)) return fmt::format("the undefined '{}'", excerpt(std::get<0>(content_)->name));
  constexpr std::array kNames = {"",         "none",   "a boolean",    "an integer",  "a float",
                                 "a string", "a list", "a dictionary", "a namespace", "a function"};
  return kNames.at(content_.index());
}

bool Value::operator==(const Value& other) const {
  WorkLimit::charge(is(Kind::String) ? kCompareWork + std::min(weight_, other.weight_) / kLeastWeight : kCompareWork);
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (kind() != other.kind() || is_tuple() != other.is_tuple()) return false;
  if (is_absent() || content_ == other.content_) return true;
  if (is(Kind::String)) return string() == other.string();
  if (is(Kind::List)) return list() == other.list();
  return is(Kind::Dict) && dict().size() == other.dict().size() && std::ranges::all_of(dict(), [&](const auto& entry) {
           const Value* counterpart = other.find(entry.first);
           return counterpart != nullptr && *counterpart == entry.second;
         });
}

Value Arguments::get(size_t position, std::string_view name) const {
  return get(position, name, Value::undefined(name));
}

Value Arguments::get(size_t position, std::string_view name, const Value& fallback) const {
  if (position < positional.size()) return positional[position];
  const auto found = std::ranges::find_if(named, [&](const auto& argument) { return argument.first.string() == name; });
  return found != named.end() ? found->second : fallback;
}

int64_t Arguments::integer(size_t position, std::string_view name, int64_t fallback) const {
  const Value given = get(position, name);
  return given.is_absent() ? fallback : given.integer();
}

int64_t Arguments::weight() const {
  int64_t sum = 0;
  for (const Value& argument : positional) sum += argument.weight();
  for (const auto& [name, argument] : named) sum += name.weight() + argument.weight();
  return sum;
}

}  // namespace lockstep::jinja
