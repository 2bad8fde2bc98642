#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "engine/api/chat_message.h"
#include "engine/inference/text/jinja/value.h"

namespace lockstep {

/// How a template takes a call's arguments.
enum class ArgumentForm : uint8_t { Object, String };

/// A conversation as transformers hands it to a template, with a mark on every string that came with it. A role among
/// `known_roles` counts as the template's own text, since many write a token as '<|' + role + '|>'.
jinja::Variables chat_variables(std::span<const ChatMessage> messages, const ChatOptions& options,
                                const std::set<std::string>& known_roles, ArgumentForm form);

}  // namespace lockstep
