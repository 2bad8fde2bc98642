#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/parameters.h"

/// The parts of a conversation that OpenAI's two APIs and Anthropic's spell alike. Whatever is wrong or unsupported is
/// an ApiError that names the field.
namespace lockstep {

inline constexpr size_t kMaxMessages = 16384;
inline constexpr size_t kMaxTools = 1024;  ///< And calls in one message.

/// A string, or a list of parts of these types, whose "text" is joined with nothing between.
std::string read_text_parts(Parameters& owner, const std::string& name,
                            std::initializer_list<std::string_view> types = {"text"});

/// A call's arguments: a JSON object, or a string that holds one.
std::string read_arguments(Parameters& call, const std::string& name);

/// Reads OpenAI's levels, of which "none" switches reasoning off.
void read_reasoning_effort(Parameters& owner, const std::string& name, ChatOptions& chat);

/// Reads chat_template_kwargs, into the options of a chat whose answer is to be parsed.
ChatOptions read_template_options(Parameters& parameters);

/// Gathers a call's tools and its tool_choice.
class ToolList {
 public:
  enum class Choice : uint8_t { Auto, None, Required };

  /// Adds a tool that is in the template's form already. `function` is its member of that name.
  void add_whole(Parameters& function, std::string_view tool_json);

  /// Adds a tool that has "name", "description" and a schema side by side.
  void add_flat(Parameters& tool, const std::string& schema_name);

  /// Reads OpenAI's "auto", "none" or "required". Returns tool_choice instead if it is an object.
  std::optional<Parameters> read_choice(Parameters& parameters);

  void choose(Choice choice) { choice_ = choice; }

  /// Requires the tool that the object names.
  void choose_named(Parameters& choice);

  /// With Choice::None, the model is not shown the tools. `parameters` is the body.
  void apply(Parameters& parameters, ChatOptions& chat) const;

 private:
  std::vector<std::string> tools_;
  std::set<std::string> names_;
  std::vector<std::string> strict_;  ///< Of those.
  Choice choice_ = Choice::Auto;
  std::string required_;
};

/// Nine letters and digits, since Mistral's templates take no other ids back.
std::string call_id_of(uint64_t bits);
std::string fresh_call_id();

/// `prefix` and 24 random hexadecimal digits.
std::string fresh_id(std::string_view prefix);

}  // namespace lockstep
