#include "engine/inference/hub/hub_client.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <climits>
#include <thread>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/base/json.h"
#include "engine/base/strings.h"
#include "engine/base/units.h"
#include "engine/inference/hub/retry.h"
#include "engine/os/log.h"

namespace lockstep {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::chrono::milliseconds kWaitTick(100);
constexpr int64_t kMaxListingBytes = int64_t{16} << 20;

bool is_hash(std::string_view text) {
  return !text.empty() && text.size() <= 128 &&
         std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; });
}

bool is_path_within_snapshot(std::string_view path) {
  const auto is_plain = [](std::string_view part) {
    return !part.empty() && !part.starts_with('.') && std::ranges::none_of(part, is_control_byte);
  };
  return path.size() <= NAME_MAX && std::ranges::all_of(split_at(path, '/'), is_plain);
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

std::optional<int64_t> leading_count(std::string_view text) {
  int64_t count = -1;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count >= 0 && count < (int64_t{1} << 50) ? std::optional(count) : std::nullopt;
}

/// What the responses along a chain of redirects say about a file. The first word counts: the hub describes a large
/// file in its redirect, and the store behind it has hashes of its own.
struct Description {
  std::string commit;
  std::string etag;
  std::optional<int64_t> size_bytes;

  void add(const IncomingResponse& response) {
    const bool is_file = response.redirect.empty();
    if (commit.empty()) commit = response.header("x-repo-commit");
    if (etag.empty()) etag = bare_etag(response.header("x-linked-etag"));
    if (etag.empty() && is_file) etag = bare_etag(response.header("etag"));
    if (!size_bytes) size_bytes = leading_count(response.header("x-linked-size"));
    if (!size_bytes && is_file) size_bytes = leading_count(response.header("content-length"));
  }
};

/// Where the body of a response starts in the file.
std::optional<int64_t> body_offset(const IncomingResponse& response) {
  if (response.status != 206) return 0;
  constexpr std::string_view kUnit = "bytes ";
  const std::string range = response.header("content-range");
  return range.starts_with(kUnit) ? leading_count(range.substr(kUnit.size())) : std::nullopt;
}

/// The hub also answers 401 for a model that does not exist, so only its message tells a token that is wrong or
/// expired.
bool rejects_token(const IncomingResponse& response) {
  const std::string message = ascii_lowercase(response.header("x-error-message"));
  return response.status == 401 &&
         (message.starts_with("invalid credentials") || message.find("token") != std::string::npos);
}

}  // namespace

HubClient::HubClient(HubSettings settings, std::string model)
    : settings_(std::move(settings)), model_(std::move(model)) {}

void HubClient::set_retries(bool retries, std::function<void()> on_tick) {
  retries_ = retries;
  on_tick_ = std::move(on_tick);
}

HubLookup HubClient::look_up(const std::string& revision, const std::string& file) {
  Description found;
  const IncomingResponse last = send({.url = address(revision, file), .timeout = settings_.lookup_timeout},
                                     [&](const IncomingResponse& response) {
                                       found.add(response);
                                       return !found.commit.empty() && !found.etag.empty() && found.size_bytes;
                                     });
  if (last.status == 404) return {.certainly_absent = last.header("x-error-code") == "EntryNotFound"};
  check(last, file);
  if (!is_hash(found.commit) || !is_hash(found.etag) || !found.size_bytes) {
    throw environment_error("{} does not answer as a model hub does: it gave no valid commit, hash and size for {}.",
                            settings_.endpoint, file);
  }
  model_exists_ = true;
  return {HubFile{file, found.commit, found.etag, *found.size_bytes}};
}

HubListing HubClient::list_files(const std::string& revision) {
  std::string body;
  OutgoingRequest request{.url = fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, model_, revision),
                          .timeout = settings_.lookup_timeout};
  request.on_body = [&](const IncomingResponse&, std::string_view bytes) {
    if (std::ssize(body.append(bytes)) <= kMaxListingBytes) return;
    throw environment_error("{} lists more than {} of files for {}.", settings_.endpoint,
                            format_bytes(kMaxListingBytes), model_);
  };
  const IncomingResponse last = send(std::move(request), [](const IncomingResponse&) { return false; });
  if (last.status == 404) throw unknown_model();
  check(last, "the list of files");

  const Json model = parse_json(body, fmt::format("The list of files that {} gave for {}", settings_.endpoint, model_));
  HubListing listing{string_member(model, "sha").value_or("")};
  if (!is_hash(listing.commit) || !model.contains("siblings")) {
    throw environment_error("{} does not answer as a model hub does: it gave no valid commit and files for {}.",
                            settings_.endpoint, model_);
  }
  for (const Json& file : model.at("siblings")) {
    if (std::string path = string_member(file, "rfilename").value_or(""); is_path_within_snapshot(path)) {
      listing.files.push_back(std::move(path));
    }
  }
  model_exists_ = true;
  return listing;
}

void HubClient::download(const HubFile& file, int64_t offset, const Sink& sink, const std::function<void()>& on_tick) {
  std::optional<int64_t> position;
  OutgoingRequest request{
      .url = address(file.commit, file.name), .timeout = settings_.download_timeout, .on_tick = on_tick};
  if (offset > 0) request.headers.push_back(fmt::format("Range: bytes={}-", offset));
  request.on_body = [&](const IncomingResponse& response, std::string_view bytes) {
    if (!position) position = body_offset(response);
    if (!position || *position + std::ssize(bytes) > file.size_bytes) {
      throw environment_error("{} sent other bytes of {} than were asked for.", settings_.endpoint, file.name);
    }
    sink(*position, bytes);
    *position += std::ssize(bytes);
  };
  check(send(std::move(request), [](const IncomingResponse&) { return false; }), file.name);
  if (position.value_or(offset) != file.size_bytes) {
    throw NetworkError(fmt::format("{} sent only a part of {}.", settings_.endpoint, file.name));
  }
}

void HubClient::read(const HubFile& file, int64_t offset, std::span<char> out) {
  if (out.empty()) return;
  size_t filled = 0;
  OutgoingRequest request{.url = address(file.commit, file.name),
                          .headers = {fmt::format("Range: bytes={}-{}", offset, offset + std::ssize(out) - 1)},
                          .timeout = settings_.download_timeout};
  request.on_body = [&](const IncomingResponse& response, std::string_view bytes) {
    if (body_offset(response) != offset || bytes.size() > out.size() - filled) {
      throw environment_error("{} sent other bytes of {} than were asked for.", settings_.endpoint, file.name);
    }
    filled += bytes.copy(&out[filled], bytes.size());
  };
  check(send(std::move(request), [](const IncomingResponse&) { return false; }), file.name);
  if (filled < out.size()) throw NetworkError(fmt::format("{} sent only a part of {}.", settings_.endpoint, file.name));
}

Error HubClient::unknown_model() const {
  return bad_input(
      "The model {} was not found: it is not a folder here, and {} has no such model. If it is private, {}.", model_,
      settings_.endpoint, token_advice());
}

std::string HubClient::address(const std::string& revision, const std::string& file) const {
  std::string url = fmt::format("{}/{}/resolve/{}", settings_.endpoint, model_, revision);
  for (const std::string_view part : split_at(file, '/')) url += "/" + escape_url_part(part);
  return url;
}

IncomingResponse HubClient::send(OutgoingRequest request,
                                 const std::function<bool(const IncomingResponse&)>& is_enough) {
  request.headers.emplace_back("Accept-Encoding: identity");
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    OutgoingRequest hop = request;
    if (!settings_.token.empty() && origin_of(hop.url) == origin_of(settings_.endpoint)) {
      hop.headers.push_back("Authorization: Bearer " + settings_.token);
    }
    IncomingResponse response = send_with_retries(hop);
    if (is_enough(response) || response.redirect.empty()) return response;
    request.url = response.redirect;
  }
  throw environment_error("{} redirected a request more than {} times.", settings_.endpoint, kMaxRedirects);
}

IncomingResponse HubClient::send_with_retries(const OutgoingRequest& request) {
  const std::function<void()>& on_tick = request.on_tick ? request.on_tick : on_tick_;
  for (int retries = 0;; ++retries) {
    IncomingResponse response = http_.send(request);
    const auto wait = wait_before_retry(response, retries, std::chrono::system_clock::now());
    if (!wait || !retries_) return response;
    log_warning(fmt::format("{} answered HTTP {} for {}. Trying again in {} s.", origin_of(request.url),
                            response.status, model_, wait->count()));
    for (const auto end = std::chrono::steady_clock::now() + *wait; std::chrono::steady_clock::now() < end;) {
      if (on_tick) on_tick();
      std::this_thread::sleep_for(kWaitTick);
    }
  }
}

void HubClient::check(const IncomingResponse& response, const std::string& file) const {
  const int status = response.status;
  if (status / 100 == 2 || !response.redirect.empty()) return;
  if (!settings_.token.empty() && rejects_token(response)) {
    throw bad_input("{0} rejects the token in {1}, which may have expired. Make a new one at {0}/settings/tokens.",
                    settings_.endpoint, settings_.token_source);
  }
  if (response.header("x-error-code") == "GatedRepo") {
    throw bad_input("The model {0} is gated. Accept its terms at {1}/{0}, and {2}.", model_, settings_.endpoint,
                    token_advice());
  }
  // The hub answers alike for a model that does not exist and for a private one, before it has shown any file.
  if (!model_exists_ && (status == 401 || status == 403)) throw unknown_model();
  std::string message = fmt::format("{} answered HTTP {} for {} of {}.", settings_.endpoint, status, file, model_);
  if (!is_transient(response)) throw Error(ErrorKind::Environment, message);
  const auto wait = requested_wait(response, std::chrono::system_clock::now());
  message += wait && wait->count() > 0 ? fmt::format(" Try again in {} s.", wait->count()) : " Try again later.";
  if (status == 429 && settings_.token.empty()) message += " With HF_TOKEN set, the hub allows more requests.";
  throw HubBusy(message);
}

std::string HubClient::token_advice() const {
  if (settings_.token.empty()) return "set HF_TOKEN to a token that may read it";
  return fmt::format("check that the token in {} is valid and may read it", settings_.token_source);
}

}  // namespace lockstep
