#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serving/http/http_message.h"

namespace lockstep {

/// "localhost", or a numeric loopback address. No name is resolved: its owner could point it anywhere.
bool is_loopback(std::string_view host);

/// Throws an ApiError for what a web page could make the user's browser send. A page on another site gives its Origin
/// and cannot send JSON unasked. One whose name was pointed at this computer gives that name as the Host, which matters
/// only if no key keeps it out. A page of an allowed origin, or of any if "*" is allowed, gets the header of CORS.
void refuse_web_pages(const HttpRequest& request, bool server_has_key, std::span<const std::string> allowed_origins);

/// The answer if a browser is asking what its page may send. The origin must have been let in.
std::optional<HttpResponse> answer_preflight(const HttpRequest& request);

/// Bad input unless it is written as a browser does, like "http://localhost:3000".
void check_origin(std::string_view origin);

struct NamedKey {
  std::string name;  ///< Empty for a server's one plain key.
  std::string key;   ///< A secret: never log it.
};

/// Reads lines of a name and a key, and skips those that are empty or start with '#'.
std::vector<NamedKey> read_named_keys(const std::filesystem::path& file);

/// Bad input unless all names and all keys differ, and can stand in a header and a log.
void check_named_keys(std::span<const NamedKey> keys);

/// The position of the key that the request has in Authorization, or in Anthropic's x-api-key. The time it takes says
/// nothing about the keys.
std::optional<size_t> find_key(const HttpRequest& request, std::span<const NamedKey> keys);

/// Says whose cached prefixes a request may reuse. Those who hold one key trust each other. Without any, every user of
/// this computer can call, so each gets a salt of their own, and a request from an unknown user shares with no other.
uint64_t cache_salt_for(const HttpRequest& request, const NamedKey* key);

/// Narrows that circle to the calls that give the same text. No choice of it leads into another circle.
uint64_t narrowed_salt(uint64_t salt, std::string_view client_salt);

}  // namespace lockstep
