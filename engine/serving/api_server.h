#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/serving/call_reply.h"
#include "engine/serving/dispatcher.h"
#include "engine/serving/http/access.h"
#include "engine/serving/http/http_server.h"
#include "engine/serving/parameters.h"

namespace lockstep {

struct ApiOptions {
  std::string model;  ///< The name that clients see.
  std::string host = "127.0.0.1";
  int port = 8000;                 ///< 0 picks a free one.
  std::optional<std::string> key;  ///< This or a named one is needed for any address but loopback.
  int max_queue = 512;             ///< Sequences of open calls, waiting or running.
  int64_t max_body_bytes = int64_t{4} << 20;
  double shutdown_grace_seconds = 25;        ///< Within the 30 s after which Kubernetes kills.
  std::vector<NamedKey> named_keys;          ///< Each has a fair share of the job, and a prefix cache of its own.
  std::vector<std::string> allowed_origins;  ///< Of web pages that may call.
  std::optional<std::filesystem::path> request_log;
  std::optional<std::filesystem::path> tls_certificate;
  std::optional<std::filesystem::path> tls_key;  ///< The default is the certificate's file.
};

/// Refuses options that are unsafe or out of range, as bad input.
void validate(const ApiOptions& options);

/// The HTTP API of one job: OpenAI's, Anthropic's and MII's endpoints, /health and /metrics. It serves from threads
/// of its own.
class ApiServer {
 public:
  /// Listens at once, or throws. Calls get 503 until the job is ready. `controller` must outlive this.
  ApiServer(Controller& controller, ApiOptions options);

  /// Open calls get an error, and their requests are cancelled.
  ~ApiServer() { dispatcher_.close(); }

  /// Such as "http://127.0.0.1:8000".
  std::string url() const;

  /// Takes every event of the job, from any thread, and never waits. A server that starts after its job needs the
  /// JobPlanned, the JobReady and the JobStatus again.
  void handle(const Event& event) { dispatcher_.handle(event); }

  /// New calls get 503 from now on, and so does /health. Open ones carry on for the shutdown grace.
  void drain();

  /// Whether some are still open, and have time left.
  bool is_draining() const {
    return std::chrono::steady_clock::now() < drain_deadline_ && dispatcher_.has_open_calls();
  }

 private:
  /// Turns the JSON of a POST into a call.
  using CallReader = std::function<std::unique_ptr<CallReply>(const Parameters& body)>;

  HttpRoute route(const HttpRequest& request);

  /// Settles how the request is refused, and what is noted of it at its end.
  std::shared_ptr<RequestRecord> follow(const HttpRequest& request);

  /// Empty for a path that takes no calls.
  CallReader reader_for(std::string_view path) const;
  BodyHandler call_route(const HttpRequest& request, std::optional<size_t> key, std::shared_ptr<RequestRecord> record,
                         CallReader read);
  HttpResponse health(bool with_details) const;
  HttpResponse models(std::optional<std::string_view> name) const;
  void check_model(std::string_view name) const;

  ApiOptions options_;
  std::vector<NamedKey> keys_;  ///< The named ones, and then the plain one.
  std::optional<RequestLog> request_log_;
  int64_t started_;
  std::chrono::time_point<std::chrono::steady_clock, std::chrono::duration<double>> drain_deadline_;
  Dispatcher dispatcher_;
  HttpServer http_;  ///< Last, since its threads use the rest.
};

}  // namespace lockstep
