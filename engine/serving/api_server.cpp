#include "engine/serving/api_server.h"

#include <ctime>
#include <type_traits>
#include <utility>

#include <nlohmann/json.hpp>

#include "engine/base/excerpt.h"
#include "engine/serving/anthropic/messages_call.h"
#include "engine/serving/anthropic/messages_reply.h"
#include "engine/serving/api_response.h"
#include "engine/serving/mii/mii.h"
#include "engine/serving/openai/openai_reply.h"
#include "engine/serving/responses/responses_reply.h"
#include "engine/serving/tokenize_call.h"

namespace lockstep {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kMaxQueue = 16384;
constexpr int64_t kMaxBodyBytes = int64_t{16} << 20;

/// Beyond the calls of a full queue, for idle clients, refusals, /health and /metrics.
constexpr size_t kSpareConnections = 1024;

ApiOptions validated(ApiOptions options) {
  validate(options);
  return options;
}

void require_method(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw ApiError(HttpStatus::MethodNotAllowed, "wrong_method", fmt::format("{} takes {}.", request.path, method));
}

ApiError as_api_error(const std::exception& error) {
  if (const auto* known = dynamic_cast<const ApiError*>(&error)) return *known;
  if (to_failure(error).kind == ErrorKind::BadInput) return {HttpStatus::BadRequest, "invalid_value", error.what()};
  return {HttpStatus::InternalError, "internal_error", error.what()};
}

HttpResponse error_response(const std::exception& cause, std::string (*word)(const ApiError&)) {
  const ApiError error = as_api_error(cause);
  HttpResponse response{error.status, word(error)};
  if (error.status == HttpStatus::Unauthorized) response.headers["WWW-Authenticate"] = "Bearer";
  if (error.status == HttpStatus::TooManyRequests) response.headers["Retry-After"] = "1";
  return response;
}

std::optional<TlsFiles> tls_files(const ApiOptions& options) {
  if (!options.tls_certificate) return std::nullopt;
  return TlsFiles{*options.tls_certificate, options.tls_key.value_or(*options.tls_certificate)};
}

std::vector<NamedKey> all_keys(const ApiOptions& options) {
  std::vector<NamedKey> keys = options.named_keys;
  if (options.key) keys.push_back({"", *options.key});
  return keys;
}

}  // namespace

void validate(const ApiOptions& options) {
  if (options.port < 0 || options.port > kMaxPort) throw bad_input("The port must be from 0 to {}.", kMaxPort);
  if (options.max_queue < 1 || options.max_queue > kMaxQueue) {
    throw bad_input("max-queue must be from 1 to {}.", kMaxQueue);
  }
  if (options.max_body_bytes < 1024 || options.max_body_bytes > kMaxBodyBytes) {
    throw bad_input("max-body must be from 1 KiB to {} MiB.", kMaxBodyBytes >> 20);
  }
  if (options.tls_key && !options.tls_certificate) throw bad_input("tls-key needs tls-cert.");
  if (const std::optional<TlsFiles> files = tls_files(options)) check_tls_files(*files);
  const std::vector<NamedKey> keys = all_keys(options);
  check_named_keys(keys);
  for (const std::string& origin : options.allowed_origins) {
    if (origin != "*") check_origin(origin);
    if (origin == "*" && keys.empty())
      throw bad_input("Allowing every origin needs an API key: any web page could call.");
  }
  if (keys.empty() && !is_loopback(options.host)) {
    throw bad_input("'{}' is not a loopback address, so it needs an API key. Set LOCKSTEP_API_KEY, or give --api-key.",
                    options.host);
  }
}

ApiServer::ApiServer(Controller& controller, ApiOptions options)
    : options_(validated(std::move(options))),
      keys_(all_keys(options_)),
      request_log_(options_.request_log),
      started_(std::time(nullptr)),
      dispatcher_(controller, {.sequences = options_.max_queue, .tenants = options_.named_keys.size()}),
      http_({.host = options_.host,
             .port = options_.port,
             .max_connections = options_.max_queue + kSpareConnections,
             .max_body_bytes = static_cast<size_t>(options_.max_body_bytes),
             .tls = tls_files(options_)},
            {.route = [this](const HttpRequest& request) { return route(request); },
             .refuse = [](const std::exception& error) { return error_response(error, error_json); },
             .count = [this](HttpStatus status) { dispatcher_.count_response(status); }}) {}

void ApiServer::drain() {
  dispatcher_.drain();
  drain_deadline_ = std::chrono::steady_clock::now() + std::chrono::duration<double>(options_.shutdown_grace_seconds);
}

std::string ApiServer::url() const {
  const bool is_ipv6 = options_.host.find(':') != std::string::npos;
  return fmt::format("{}://{}:{}", options_.tls_certificate ? "https" : "http",
                     is_ipv6 ? "[" + options_.host + "]" : options_.host, http_.port());
}

std::shared_ptr<RequestRecord> ApiServer::follow(const HttpRequest& request) {
  auto record = std::make_shared<RequestRecord>(RequestRecord{request.method, request.path});
  const auto word = request.path.starts_with("/v1/messages") ? anthropic_error_json : error_json;
  request.exchange->refuse = [word](const std::exception& error) { return error_response(error, word); };
  request.exchange->ended = [this, record](std::optional<HttpStatus> status) {
    dispatcher_.count_call(*record);
    const bool is_probe = record->path == "/health" || record->path == "/metrics";
    if (request_log_ && !is_probe) request_log_->write(*record, status);
  };
  return record;
}

HttpRoute ApiServer::route(const HttpRequest& request) {
  constexpr std::string_view kModel = "/v1/models/";
  const std::string_view path = request.path;
  const std::shared_ptr<RequestRecord> record = follow(request);
  refuse_web_pages(request, !keys_.empty(), options_.allowed_origins);
  if (std::optional<HttpResponse> permission = answer_preflight(request)) return std::move(*permission);
  const std::optional<size_t> key = find_key(request, keys_);
  if (key) record->key_name = keys_[*key].name;
  const bool trusted = key || keys_.empty();
  if (!trusted && path != "/health") {
    throw ApiError(HttpStatus::Unauthorized, "invalid_api_key",
                   "The API key is wrong or missing. Send it in the header Authorization: Bearer KEY.");
  }
  if (CallReader read = reader_for(path)) return call_route(request, key, record, std::move(read));
  if (path != "/health" && path != "/metrics" && path != "/v1/models" && !path.starts_with(kModel)) {
    throw ApiError(
        HttpStatus::NotFound, "unknown_path",
        "There is nothing at this path. The server has /v1/chat/completions, /v1/completions, /v1/responses, "
        "/v1/messages, /v1/models, /tokenize, /detokenize, /mii/NAME, /health and /metrics.");
  }
  require_method(request, "GET");
  if (path == "/health") return health(trusted);
  if (path == "/metrics")
    return HttpResponse{HttpStatus::Ok, dispatcher_.render_metrics(), "text/plain; version=0.0.4"};
  return models(path.starts_with(kModel) ? std::optional(path.substr(kModel.size())) : std::nullopt);
}

ApiServer::CallReader ApiServer::reader_for(std::string_view path) const {
  constexpr std::string_view kMii = "/mii/";
  using Tokens = std::vector<TokenId>;
  const auto answering = [this]<typename Reply>(std::type_identity<Reply> /*reply*/, auto read) -> CallReader {
    return [this, read](const Parameters& body) { return std::make_unique<Reply>(read(body), options_.model); };
  };
  const auto tokenizing = [](Work (*read)(Parameters), const TokenizeReply::Wording& wording) -> CallReader {
    return [read, wording](const Parameters& body) { return std::make_unique<TokenizeReply>(read(body), wording); };
  };
  if (path == "/v1/chat/completions") return answering(std::type_identity<OpenAiReply>(), read_chat_call);
  if (path == "/v1/completions") return answering(std::type_identity<OpenAiReply>(), read_completion_call);
  if (path == "/v1/responses") return answering(std::type_identity<ResponsesReply>(), read_responses_call);
  if (path == "/v1/messages") return answering(std::type_identity<MessagesReply>(), read_messages_call);
  if (path == "/v1/messages/count_tokens") {
    return tokenizing(read_count_tokens_call, [](const Tokens& tokens, const std::string& /*text*/) {
      return Json{{"input_tokens", tokens.size()}};
    });
  }
  if (path == "/tokenize") {
    return tokenizing(read_tokenize_call, [this](const Tokens& tokens, const std::string& /*text*/) {
      return Json{{"count", tokens.size()}, {"max_model_len", dispatcher_.context()}, {"tokens", tokens}};
    });
  }
  if (path == "/detokenize") {
    return tokenizing(read_detokenize_call,
                      [](const Tokens& /*tokens*/, const std::string& text) { return Json{{"prompt", text}}; });
  }
  if (!path.starts_with(kMii) || path == kMii) return nullptr;
  return [](const Parameters& body) { return std::make_unique<MiiReply>(read_mii_call(body)); };
}

BodyHandler ApiServer::call_route(const HttpRequest& request, std::optional<size_t> key,
                                  std::shared_ptr<RequestRecord> record, CallReader read) {
  require_method(request, "POST");
  const uint64_t cache_salt = cache_salt_for(request, key ? &keys_[*key] : nullptr);
  const std::optional<size_t> tenant = key && *key < options_.named_keys.size() ? key : std::nullopt;
  return
      [this, cache_salt, tenant, record = std::move(record), read = std::move(read)](std::string_view body, Wake wake) {
        // A tree of JSON values can take thirty times the memory of its text, so it lasts only while `read` looks at
        // it.
        std::unique_ptr<CallReply> reply = read(Parameters(parse_json(body, "The body"), JsonView(body)));
        Work& work = reply->work();
        if (work.model) check_model(*work.model);
        work.cache_salt = narrowed_salt(cache_salt, std::exchange(work.client_salt, {}));
        work.tenant = tenant;
        return start_response(dispatcher_, std::move(reply), std::move(wake), record);
      };
}

HttpResponse ApiServer::health(bool with_details) const {
  const Health health = dispatcher_.health();
  return {health.state == Health::State::Ready ? HttpStatus::Ok : HttpStatus::Unavailable,
          health.to_json(with_details)};
}

void ApiServer::check_model(std::string_view name) const {
  const std::string_view full = std::string_view(options_.model).substr(0, options_.model.find_last_not_of('/') + 1);
  if (name == options_.model || name == full || name == full.substr(full.rfind('/') + 1)) return;
  throw ApiError(HttpStatus::NotFound, "model_not_found",
                 fmt::format("This server runs the model '{}', not '{}'.", options_.model, excerpt(name, 200)),
                 "model");
}

HttpResponse ApiServer::models(std::optional<std::string_view> name) const {
  if (name) check_model(*name);
  Json model{{"id", options_.model}, {"object", "model"}, {"created", started_}, {"owned_by", "lockstep"}};
  if (const int context = dispatcher_.context(); context > 0) model["max_model_len"] = context;
  return {.body = dump_json(name ? model : Json{{"object", "list"}, {"data", Json::array({model})}})};
}

}  // namespace lockstep
