#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "engine/inference/text/jinja/value.h"
#include "engine/inference/text/jinja/work.h"

namespace lockstep::jinja {

/// The open scopes of a running template. A macro sees those around its definition, and not its caller's. It knows its
/// scope by a number, since a pointer that owned the scope would make a cycle.
class Scopes {
 public:
  explicit Scopes(Variables outermost) { open_.push_back({0, 0, std::move(outermost)}); }

  /// Keeps a scope open while it lives.
  class Entry {
   public:
    explicit Entry(Scopes& scopes) : Entry(scopes, scopes.current()) {}

    /// Inside the scope `parent`, or the outermost one if that has closed.
    Entry(Scopes& scopes, int64_t parent) : scopes_(scopes) {
      const auto found = std::ranges::lower_bound(scopes.open_, parent, {}, &Scope::number);
      const bool is_open = found != scopes.open_.end() && found->number == parent;
      scopes.open_.push_back({++scopes.opened_, is_open ? found - scopes.open_.begin() : 0, {}});
    }

    ~Entry() { scopes_.open_.pop_back(); }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

   private:
    Scopes& scopes_;
  };

  int64_t current() const { return open_.back().number; }

  void set(const std::string& name, Value value) {
    WorkLimit::charge(kLeastWeight);
    open_.back().variables[name] = std::move(value);
  }

  Value get(const std::string& name) const {
    for (const Scope* scope = &open_.back();; scope = &open_[scope->parent]) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
      if (scope == open_.data()) return Value::undefined(name);
    }
  }

 private:
  struct Scope {
    int64_t number;
    int64_t parent;  ///< Its place in `open_`.
    Variables variables;
  };

  std::vector<Scope> open_;
  int64_t opened_ = 0;
};

}  // namespace lockstep::jinja
