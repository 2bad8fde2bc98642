#include "engine/serving/http/access.h"

#include <array>
#include <atomic>
#include <cstring>

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include "engine/base/strings.h"

namespace lockstep {
namespace {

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

void refuse_web_pages(const HttpRequest& request, bool server_has_key) {
  if (request.headers.contains("origin")) {
    throw ApiError(HttpStatus::Forbidden, "web_page",
                   "Requests from web pages are refused, and this one has an Origin.");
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

bool presents_key(const HttpRequest& request, const std::optional<std::string>& key) {
  constexpr std::string_view kScheme = "bearer ";
  if (!key) return true;
  const auto is_key = [&](std::string_view text) {
    const auto given = digest(trim_blanks(text));
    return CRYPTO_memcmp(given.data(), digest(*key).data(), given.size()) == 0;
  };
  const std::string header = request.header("authorization");
  return is_key(request.header("x-api-key")) ||
         (ascii_lowercase(header).starts_with(kScheme) && is_key(std::string_view(header).substr(kScheme.size())));
}

uint64_t cache_salt_for(const HttpRequest& request, bool server_has_key) {
  static std::atomic<uint64_t> next_unshared = uint64_t{1} << 63;
  if (server_has_key) return 0;
  return request.user ? uint64_t{*request.user} + 1 : next_unshared++;
}

uint64_t narrowed_salt(uint64_t salt, std::string_view client_salt) {
  if (client_salt.empty()) return salt;
  const auto bytes = digest(std::to_string(salt) + " " + std::string(client_salt));
  std::memcpy(&salt, bytes.data(), sizeof salt);
  return salt;
}

}  // namespace lockstep
