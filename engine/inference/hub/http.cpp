#include "engine/inference/hub/http.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <filesystem>

#include <curl/curl.h>

#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/os/files.h"

namespace lockstep {
namespace {

constexpr size_t kMaxIgnoredBytes = size_t{4} << 20;        // The page of an error or a redirect.
constexpr size_t kMaxReplyHeaderBytes = size_t{256} << 10;  // libcurl has no such limit before 8.3.

/// The state of one request, as libcurl's callbacks see it. Exceptions wait here, since they cannot cross libcurl.
struct Transfer {
  const OutgoingRequest& request;
  IncomingResponse response;
  std::exception_ptr failure;
  size_t header_bytes = 0;
  size_t ignored_bytes = 0;

  template <typename Action>
  bool attempt(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      failure = std::current_exception();
    }
    return !failure;
  }
};

void add_header_line(IncomingResponse& response, std::string_view line) {
  if (line.starts_with("HTTP/")) {  // A proxy's or an interim response may come before the real one.
    response = {};
    std::from_chars(line.data() + std::min(line.find(' ') + 1, line.size()), line.data() + line.size(),
                    response.status);
    return;
  }
  const size_t colon = line.find(':');
  const std::string_view value = colon == std::string_view::npos ? "" : trim_blanks(line.substr(colon + 1));
  if (!value.empty()) response.headers[ascii_lowercase(line.substr(0, colon))] = value;
}

size_t on_header(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  const auto take = [&] {
    if ((transfer.header_bytes += size) <= kMaxReplyHeaderBytes)
      return add_header_line(transfer.response, {data, size});
    throw environment_error("{} answered with more than {} of headers.", origin_of(transfer.request.url),
                            format_bytes(kMaxReplyHeaderBytes));
  };
  return transfer.attempt(take) ? size : 0;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* state) {
  auto& transfer = *static_cast<Transfer*>(state);
  const auto take = [&] {
    if (transfer.response.status / 100 == 2) return transfer.request.on_body(transfer.response, {data, size});
    if ((transfer.ignored_bytes += size) <= kMaxIgnoredBytes) return;
    throw environment_error("{} answered HTTP {}, with more than {} of text.", origin_of(transfer.request.url),
                            transfer.response.status, format_bytes(kMaxIgnoredBytes));
  };
  return transfer.attempt(take) ? size : 0;
}

int on_progress(void* state, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/, curl_off_t /*sent*/) {
  auto& transfer = *static_cast<Transfer*>(state);
  return !transfer.request.on_tick || transfer.attempt(transfer.request.on_tick) ? 0 : 1;
}

/// libcurl knows only where the distribution that built it keeps its certificates, and a node may run on another.
std::optional<std::string> certificate_bundle() {
  for (const char* variable : {"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}) {
    if (auto path = environment_variable(variable)) return path;
  }
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::error_code absent; std::filesystem::is_regular_file(path, absent)) return path;
  }
  return std::nullopt;
}

CURL* open_curl() {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = kStarted == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) throw environment_error("Cannot start libcurl.");
  return curl;
}

void configure(CURL* curl, Transfer& transfer) {
  const OutgoingRequest& request = transfer.request;
  const auto timeout = static_cast<long>(request.timeout.count());
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep/" LOCKSTEP_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(timeout, 30L));
  if (request.on_body) {
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, timeout);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  } else {
    curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, timeout);
  }
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  if (const auto bundle = certificate_bundle()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  if (const auto folder = environment_variable("SSL_CERT_DIR")) curl_easy_setopt(curl, CURLOPT_CAPATH, folder->c_str());
}

std::string explain(CURLcode code, const char* detail) {
  std::string cause = *detail != '\0' ? detail : curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE) {
    cause += " (install ca-certificates, or set SSL_CERT_FILE)";
  }
  return cause;
}

}  // namespace

std::string IncomingResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

HttpClient::HttpClient() : curl_(open_curl(), curl_easy_cleanup) {}

IncomingResponse HttpClient::send(const OutgoingRequest& request) {
  if (!request.url.starts_with("https://") && !request.url.starts_with("http://")) {
    throw environment_error("{} is not an http or https address.", origin_of(request.url));
  }
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(nullptr, curl_slist_free_all);
  for (const std::string& line : request.headers) headers.reset(curl_slist_append(headers.release(), line.c_str()));
  Transfer transfer{request};
  std::array<char, CURL_ERROR_SIZE> detail{};

  CURL* curl = curl_.get();
  configure(curl, transfer);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail.data());
  const CURLcode code = curl_easy_perform(curl);
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) transfer.response.redirect = redirect;
  curl_easy_reset(curl);  // It must not keep pointers into this frame.

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) {
    throw NetworkError(
        fmt::format("The request to {} failed: {}.", origin_of(request.url), explain(code, detail.data())));
  }
  return std::move(transfer.response);
}

std::string_view origin_of(std::string_view url) {
  const size_t scheme_end = url.find("://");
  return scheme_end == std::string_view::npos ? url : url.substr(0, url.find('/', scheme_end + 3));
}

std::string escape_url_part(std::string_view part) {
  if (part.empty()) return {};  // Given no length, libcurl would look for a terminator.
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, part.data(), static_cast<int>(part.size())), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace lockstep
