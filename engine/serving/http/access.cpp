#include "engine/serving/http/access.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <set>

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "engine/base/error.h"
#include "engine/base/excerpt.h"
#include "engine/base/strings.h"
#include "engine/base/unicode/encoding.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxKeys = 256;
constexpr size_t kMaxKeyNameBytes = 64;
constexpr size_t kMaxKeyFileBytes = size_t{1} << 20;

bool is_visible_word(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, [](char byte) { return byte > ' ' && byte <= '~'; });
}

/// "a" of "a:80", and "::1" of "[::1]:80".
std::string_view without_port(std::string_view authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

auto digest(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
  return bytes;
}

}  // namespace

bool is_loopback(std::string_view host) {
  const std::string name = ascii_lowercase(host);
  in_addr four{};
  in6_addr six{};
  if (::inet_pton(AF_INET, name.c_str(), &four) == 1) return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  if (::inet_pton(AF_INET6, name.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return name == "localhost";
}

void refuse_web_pages(const HttpRequest& request, bool server_has_key, std::span<const std::string> allowed_origins) {
  if (request.headers.contains("origin")) {
    const auto matches = [&](const std::string& origin) { return origin == "*" || origin == request.header("origin"); };
    const auto allowed = std::ranges::find_if(allowed_origins, matches);
    if (allowed == allowed_origins.end()) {
      throw ApiError(HttpStatus::Forbidden, "web_page",
                     "Requests from web pages are refused, and this one has an Origin that is not allowed.");
    }
    request.exchange->headers = {{"Access-Control-Allow-Origin", *allowed},
                                 {"Access-Control-Expose-Headers", "Retry-After"},
                                 {"Vary", "Origin"}};
  }
  const std::string host = request.header("host");
  if (!server_has_key && !host.empty() && !is_loopback(without_port(host))) {
    throw ApiError(HttpStatus::Forbidden, "foreign_host",
                   "A server without an API key answers only to localhost and loopback addresses as its Host.");
  }
  const std::string type = ascii_lowercase(request.header("content-type"));
  if (request.method == "POST" && trim_blanks(split_at(type, ';').front()) != "application/json") {
    throw ApiError(HttpStatus::UnsupportedMediaType, "not_json", "Send the header Content-Type: application/json.");
  }
}

std::optional<HttpResponse> answer_preflight(const HttpRequest& request) {
  if (request.method != "OPTIONS" || !request.headers.contains("origin")) return std::nullopt;
  // The official clients send headers of their own, and a wildcard would not cover Authorization.
  return HttpResponse{.content_type = "text/plain",
                      .headers = {{"Access-Control-Allow-Methods", "GET, POST"},
                                  {"Access-Control-Allow-Headers", request.header("access-control-request-headers")},
                                  {"Access-Control-Max-Age", "600"}}};
}

void check_origin(std::string_view origin) {
  constexpr std::string_view kSeparator = "://";
  const size_t scheme_end = origin.find(kSeparator);
  const std::string_view host =
      scheme_end == std::string_view::npos ? "" : origin.substr(scheme_end + kSeparator.size());
  if (is_visible_word(origin) && !host.empty() && host.find_first_of("/*") == std::string_view::npos &&
      origin == ascii_lowercase(origin))
    return;
  throw bad_input("'{}' is no origin. Write it in lower case and without a path, like http://localhost:3000.",
                  excerpt(origin));
}

std::vector<NamedKey> read_named_keys(const std::filesystem::path& file) {
  const std::string text = with_lf_endings(to_utf8(read_file(file, kMaxKeyFileBytes)));
  std::vector<NamedKey> keys;
  int number = 0;
  for (const std::string_view whole_line : split_at(text, '\n')) {
    ++number;
    const std::string_view line = trim_blanks(whole_line);
    if (line.empty() || line.starts_with('#')) continue;
    const size_t gap = line.find_first_of(" \t");
    if (gap == std::string_view::npos)
      throw bad_input("Line {} of {} must hold a name and a key.", number, file.string());
    keys.push_back({std::string(line.substr(0, gap)), std::string(trim_blanks(line.substr(gap)))});
  }
  if (keys.empty()) throw bad_input("{} holds no key.", file.string());
  return keys;
}

// No message quotes a name, which may be a key in the wrong column.
void check_named_keys(std::span<const NamedKey> keys) {
  if (keys.size() > kMaxKeys) throw bad_input("A server may have {} API keys, not {}.", kMaxKeys, keys.size());
  std::set<std::string_view> names;
  std::set<std::string_view> secrets;
  for (const auto& [name, key] : keys) {
    if (!is_visible_word(key)) {
      throw bad_input("The API key must be made of ASCII letters, digits and punctuation, and cannot be empty.");
    }
    if ((!name.empty() && !is_visible_word(name)) || name.size() > kMaxKeyNameBytes ||
        name.find_first_of(R"("\)") != std::string::npos) {
      throw bad_input(
          "An API key's name must be up to {} ASCII letters, digits and signs, without quotes or backslashes.",
          kMaxKeyNameBytes);
    }
    if (!names.insert(name).second || !secrets.insert(key).second)
      throw bad_input("Two API keys, or their names, are the same.");
  }
}

std::optional<size_t> find_key(const HttpRequest& request, std::span<const NamedKey> keys) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string header = request.header("authorization");
  const std::string bearer = ascii_lowercase(header).starts_with(kScheme) ? header.substr(kScheme.size()) : "";
  const std::array given = {digest(trim_blanks(bearer)), digest(trim_blanks(request.header("x-api-key")))};
  std::optional<size_t> found;
  for (size_t at = 0; at < keys.size(); ++at) {
    const auto wanted = digest(keys[at].key);
    for (const auto& one : given) {
      if (CRYPTO_memcmp(one.data(), wanted.data(), wanted.size()) == 0) found = at;
    }
  }
  return found;
}

uint64_t cache_salt_for(const HttpRequest& request, const NamedKey* key) {
  constexpr uint64_t kKeyHolders = uint64_t{1} << 62;
  static std::atomic<uint64_t> next_unshared = uint64_t{1} << 63;
  if (key != nullptr) return key->name.empty() ? 0 : narrowed_salt(kKeyHolders, key->key);
  return request.user ? uint64_t{*request.user} + 1 : next_unshared++;
}

uint64_t narrowed_salt(uint64_t salt, std::string_view client_salt) {
  if (client_salt.empty()) return salt;
  const auto bytes = digest(std::to_string(salt) + " " + std::string(client_salt));
  std::memcpy(&salt, bytes.data(), sizeof salt);
  return salt;
}

}  // namespace lockstep
