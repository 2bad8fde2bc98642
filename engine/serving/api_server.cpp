#include "engine/serving/api_server.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <mutex>

#include <nlohmann/json.hpp>

#include "engine/serving/access.h"
#include "engine/serving/mii.h"
#include "engine/serving/openai_reply.h"
#include "engine/serving/verdict_json.h"

namespace lockstep {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kMaxQueue = 16384;
constexpr int64_t kMaxBodyBytes = int64_t{16} << 20;
constexpr size_t kLargeBodyBytes = size_t{256} << 10;

/// Beyond the calls of a full queue, so that refusals, /health and /metrics still get through.
constexpr int kSpareConnections = 256;

std::mutex large_body;

ApiOptions validated(ApiOptions options) {
  validate(options);
  return options;
}

void require_method(const HttpRequest& request, std::string_view method) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return;
  throw ApiError(HttpStatus::MethodNotAllowed, "wrong_method", fmt::format("{} takes {}.", request.path, method));
}

/// A tree of JSON values can take thirty times the memory of its text, so it lasts only while `read` looks at it, and
/// those of large bodies are built one at a time.
template <typename Order>
Order read_posted(const HttpRequest& request, Order (*read)(const Json&)) {
  require_method(request, "POST");
  const std::string body = request.read_body();
  std::unique_lock turn(large_body, std::defer_lock);
  if (body.size() > kLargeBodyBytes) turn.lock();
  return read(parse_json(body, "The body"));
}

HttpResponse error_response(const ApiError& error) {
  HttpResponse response{error.status, error_json(error)};
  if (error.status == HttpStatus::Unauthorized) response.headers["WWW-Authenticate"] = "Bearer";
  if (error.status == HttpStatus::TooManyRequests) response.headers["Retry-After"] = "1";
  return response;
}

const char* name_of(Health::State state) {
  constexpr std::array kNames{"loading", "ok", "stalled", "failed", "stopped"};
  return kNames.at(static_cast<size_t>(state));
}

}  // namespace

void validate(const ApiOptions& options) {
  const auto is_visible = [](char byte) { return byte > ' ' && byte <= '~'; };
  if (options.port < 0 || options.port > kMaxPort) throw bad_input("The port must be from 0 to {}.", kMaxPort);
  if (options.max_queue < 1 || options.max_queue > kMaxQueue) {
    throw bad_input("max-queue must be from 1 to {}.", kMaxQueue);
  }
  if (options.max_body_bytes < 1024 || options.max_body_bytes > kMaxBodyBytes) {
    throw bad_input("max-body must be from 1 KiB to {} MiB.", kMaxBodyBytes >> 20);
  }
  if (options.key && (options.key->empty() || !std::ranges::all_of(*options.key, is_visible))) {
    throw bad_input("The API key must be made of ASCII letters, digits and punctuation, and cannot be empty.");
  }
  if (!options.key && !is_loopback(options.host)) {
    throw bad_input("'{}' is not a loopback address, so it needs an API key. Set LOCKSTEP_API_KEY, or give --api-key.",
                    options.host);
  }
}

ApiServer::ApiServer(Controller& controller, ApiOptions options)
    : options_(validated(std::move(options))),
      started_(std::time(nullptr)),
      dispatcher_(controller, options_.max_queue),
      http_(
          {options_.host, options_.port, options_.max_queue + kSpareConnections,
           static_cast<size_t>(options_.max_body_bytes)},
          [this](const HttpRequest& request) {
            HttpResponse response = respond(request);
            dispatcher_.count_response(response.status);
            return response;
          },
          [this](const ApiError& error) {
            dispatcher_.count_response(error.status);
            return error_response(error);
          }) {}

std::string ApiServer::url() const {
  const bool is_ipv6 = options_.host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + options_.host + "]" : options_.host, http_.port());
}

HttpResponse ApiServer::respond(const HttpRequest& request) {
  try {
    return route(request);
  } catch (const ClientLeft&) {
    throw;
  } catch (const ApiError& error) {
    return error_response(error);
  } catch (const std::exception& error) {
    const bool is_bad = to_failure(error).kind == ErrorKind::BadInput;
    return error_response(is_bad ? ApiError(HttpStatus::BadRequest, "invalid_value", error.what())
                                 : ApiError(HttpStatus::InternalError, "internal_error", error.what()));
  }
}

HttpResponse ApiServer::route(const HttpRequest& request) {
  constexpr std::string_view kModel = "/v1/models/";
  constexpr std::string_view kMii = "/mii/";
  const std::string_view path = request.path;
  refuse_web_pages(request, options_.key.has_value());
  const bool trusted = presents_key(request, options_.key);
  if (!trusted && path != "/health") {
    throw ApiError(HttpStatus::Unauthorized, "invalid_api_key",
                   "The API key is wrong or missing. Send it in the header Authorization: Bearer KEY.");
  }
  if (path == "/v1/chat/completions") return complete(read_posted(request, &read_chat_call), request);
  if (path == "/v1/completions") return complete(read_posted(request, &read_completion_call), request);
  if (path.starts_with(kMii) && path != kMii) return answer_mii(request);
  if (path != "/health" && path != "/metrics" && path != "/v1/models" && !path.starts_with(kModel)) {
    throw ApiError(HttpStatus::NotFound, "unknown_path",
                   "There is nothing at this path. The server has /v1/chat/completions, /v1/completions, /v1/models, "
                   "/mii/NAME, /health and /metrics.");
  }
  require_method(request, "GET");
  if (path == "/health") return health(trusted);
  if (path == "/metrics") return {HttpStatus::Ok, dispatcher_.render_metrics(), "text/plain; version=0.0.4"};
  return models(path.starts_with(kModel) ? std::optional(path.substr(kModel.size())) : std::nullopt);
}

HttpResponse ApiServer::health(bool with_verdict) const {
  const Health health = dispatcher_.health();
  nlohmann::ordered_json json{{"status", name_of(health.state)}};
  if (health.verdict && with_verdict) json["verdict"] = verdict_fields(*health.verdict);
  return {health.state == Health::State::Ready ? HttpStatus::Ok : HttpStatus::Unavailable, dump_json(json)};
}

void ApiServer::check_model(std::string_view name) const {
  const std::string_view full = std::string_view(options_.model).substr(0, options_.model.find_last_not_of('/') + 1);
  if (name == options_.model || name == full || name == full.substr(full.rfind('/') + 1)) return;
  throw ApiError(HttpStatus::NotFound, "model_not_found",
                 fmt::format("This server runs the model '{}', not '{:.200}'.", options_.model, name), "model");
}

HttpResponse ApiServer::models(std::optional<std::string_view> name) const {
  if (name) check_model(*name);
  const Json model{{"id", options_.model}, {"object", "model"}, {"created", started_}, {"owned_by", "lockstep"}};
  return {.body = dump_json(name ? model : Json{{"object", "list"}, {"data", Json::array({model})}})};
}

HttpResponse ApiServer::complete(OpenAiCall order, const HttpRequest& request) {
  if (order.model) check_model(*order.model);
  const bool streams = order.stream;
  const auto call = std::make_shared<Call>(dispatcher_, order.work, request.client_left);
  const auto reply = std::make_shared<OpenAiReply>(std::move(order), options_.model);
  if (!streams) {
    while (!call->done()) reply->add(call->next());
    return {.body = reply->finish()};
  }
  // The head waits for the first token, so that a prompt which the leader refuses still gets its own status.
  const auto stream = [call, reply, first = reply->add(call->next())](const HttpResponse::Write& write) {
    try {
      write(first);
      while (!call->done()) write(reply->add(call->next()));
      write(reply->finish());
    } catch (const ApiError& error) {
      write(stream_event(error_json(error)));
    }
  };
  return {.content_type = "text/event-stream",
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}},
          .stream = stream};
}

HttpResponse ApiServer::answer_mii(const HttpRequest& request) {
  const MiiCall order = read_posted(request, &read_mii_call);
  Call call(dispatcher_, order.work, request.client_left);
  std::vector<SequenceFinished> answers(order.work.choices());
  while (!call.done()) {
    Call::Update update = call.next();
    if (auto* answer = std::get_if<SequenceFinished>(&update.news)) answers[update.choice] = std::move(*answer);
  }
  return {.body = mii_reply(order, answers)};
}

}  // namespace lockstep
