#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/api/request.h"
#include "engine/base/json.h"
#include "engine/serving/http/api_error.h"
#include "engine/serving/work.h"

namespace lockstep {

/// Reads a JSON object of a call. A null is the same as an absent field. Whatever is wrong is an ApiError that names
/// the field.
class Parameters {
 public:
  static constexpr int kMany = std::numeric_limits<int>::max();

  /// `path` names an object inside the body, such as "messages[0]". `object` must outlive this.
  explicit Parameters(const Json& object, std::string path = "");

  /// Null if it is absent.
  const Json* value(const std::string& name);

  std::optional<bool> flag(const std::string& name);
  std::optional<int> count(const std::string& name, int least, int most = kMany);
  std::optional<double> number(const std::string& name, double least, double most);
  std::optional<std::string> text(const std::string& name);

  /// A string, or a list of them.
  std::vector<std::string> texts(const std::string& name);

  /// Any 64-bit integer, signed or not.
  std::optional<uint64_t> seed(const std::string& name);

  /// Accepts a field that cannot change the answer, whatever it holds.
  void ignore(const std::string& name) { known_.insert(name); }

  /// Accepts a field of a missing feature only if it is empty, or equals one of the JSON texts in `neutral`.
  void unsupported(const std::string& name, std::initializer_list<const char*> neutral = {});

  /// Refuses any field that nothing has asked for: it might be meant to change the answer.
  void refuse_the_rest() const;

  /// "`name` must be `expected`, not …".
  [[nodiscard]] ApiError invalid(const std::string& name, std::string_view expected) const;

  std::string path_of(const std::string& name) const { return path_.empty() ? name : path_ + "." + name; }

 private:
  const Json& object_;
  std::string path_;
  std::set<std::string> known_;
};

/// Reads what OpenAI's API and MII's spell alike: temperature, top_p, top_k, seed, stop and ignore_eos.
GenerationOptions read_common_options(Parameters& parameters, Dialect dialect);

/// Reads logit_bias, an object from token ids to numbers.
std::vector<TokenBias> read_logit_bias(Parameters& parameters);

/// Throws if there are too many prompts, or the options are bad input.
Work checked_work(std::vector<Prompt> prompts, GenerationOptions options);

}  // namespace lockstep
