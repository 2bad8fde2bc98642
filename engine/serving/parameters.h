#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/api/request.h"
#include "engine/base/json.h"
#include "engine/base/json_view.h"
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

  /// With the text that `object` was parsed from, which must outlive this too.
  Parameters(const Json& object, JsonView source, std::string path = "");

  /// Null if it is absent.
  const Json* value(const std::string& name);

  std::optional<bool> flag(const std::string& name);
  std::optional<int> count(const std::string& name, int least, int most = kMany);
  std::optional<double> number(const std::string& name, double least, double most);
  std::optional<std::string> text(const std::string& name);

  std::string required_text(const std::string& name);

  /// A required string that is one of these.
  std::string one_of(const std::string& name, std::initializer_list<std::string_view> words);

  std::optional<Parameters> object(const std::string& name);
  Parameters required_object(const std::string& name);

  /// A list of at most `most` objects. That of a conversation's messages must have one at least.
  std::vector<Parameters> objects(const std::string& name, size_t most);
  std::vector<Parameters> message_list(const std::string& name, size_t most);

  /// The JSON of this object, or of a field that it has. Given the text, that keeps the order of its keys.
  std::string source() const;
  std::string source(const std::string& name) const;

  std::vector<TokenId> token_ids(const std::string& name);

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
  std::optional<JsonView> source_of(const std::string& name) const;

  const Json& object_;
  std::optional<JsonView> source_;
  std::string path_;
  std::set<std::string> known_;
};

/// Reads what all the APIs spell alike: temperature, top_p, top_k, seed, stop and ignore_eos.
GenerationOptions read_common_options(Parameters& parameters, Dialect dialect, const std::string& stop_name = "stop");

/// Reads model, stream and cache_salt.
void read_routing(Parameters& parameters, Work& work);

/// Accepts the fields by which OpenAI files, bills and caches a call.
void ignore_openai_bookkeeping(Parameters& parameters);

/// Reads logit_bias, an object from token ids to numbers.
std::vector<TokenBias> read_logit_bias(Parameters& parameters);

/// Throws if there are too many prompts, or the options are bad input.
Work checked_work(std::vector<Prompt> prompts, GenerationOptions options);

}  // namespace lockstep
