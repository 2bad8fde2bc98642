#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/serving/http/http_message.h"

namespace lockstep {

/// "localhost", or a numeric loopback address. No name is resolved: its owner could point it anywhere.
bool is_loopback(std::string_view host);

/// Throws an ApiError for what a web page could make the user's browser send. A page on another site gives its Origin
/// and cannot send JSON unasked. One whose name was pointed at this computer gives that name as the Host, which matters
/// only if no key keeps it out.
void refuse_web_pages(const HttpRequest& request, bool server_has_key);

/// In Authorization, or in Anthropic's x-api-key. True also if no key is needed. The time it takes says nothing about
/// the key.
bool presents_key(const HttpRequest& request, const std::optional<std::string>& key);

/// Says whose cached prefixes a request may reuse. Those who hold a key trust each other. Without one, every user of
/// this computer can call, so each gets a salt of their own, and a request from an unknown user shares with no other.
uint64_t cache_salt_for(const HttpRequest& request, bool server_has_key);

/// Narrows that circle to the calls that give the same text. No choice of it leads into another circle.
uint64_t narrowed_salt(uint64_t salt, std::string_view client_salt);

}  // namespace lockstep
