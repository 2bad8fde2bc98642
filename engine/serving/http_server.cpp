#include "engine/serving/http_server.h"

#include <future>
#include <list>

#include <poll.h>
#include <sys/resource.h>

#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/cluster/words.h"
#include "engine/serving/http_connection.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr auto kAcceptPause = 100ms;
constexpr rlim_t kOtherDescriptors = 256;

struct Exchange {
  HttpConnection connection;
  HttpRequest request;
  bool has_head = false;
};

/// That of this thread. cpp-httplib gives its handlers no other way to reach it.
thread_local Exchange* current = nullptr;

ApiError too_slow(std::string_view part, std::chrono::duration<double> patience) {
  return {HttpStatus::RequestTimeout, "timeout",
          fmt::format("The request's {} has not arrived within {:g} s.", part, patience.count())};
}

/// `status` is what the library has made of a head that it could not read.
ApiError explain_bad_head(int status, const HttpPatience& patience) {
  const std::string line_limit = format_bytes(CPPHTTPLIB_HEADER_MAX_LENGTH);
  if (current->connection.is_out_of_time()) return too_slow("head", patience.head);
  if (status == static_cast<int>(HttpStatus::UriTooLong)) {
    return {HttpStatus::UriTooLong, "path_too_long",
            fmt::format("The request's first line is longer than the limit of {}.",
                        format_bytes(CPPHTTPLIB_REQUEST_URI_MAX_LENGTH))};
  }
  if (current->connection.is_out_of_bytes()) {
    return {
        HttpStatus::HeadTooLarge, "head_too_large",
        fmt::format("The request's head is longer than the limit of {}.", format_bytes(HttpConnection::kMaxHeadBytes))};
  }
  return {HttpStatus::BadRequest, "malformed_request",
          fmt::format("The request's head is not HTTP/1.1, is cut off, or has a line longer than {}.", line_limit)};
}

void turn_on(int socket, int level, int option) {
  const int yes = 1;
  ::setsockopt(socket, level, option, &yes, sizeof yes);
}

void allow_descriptors(rlim_t count) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
  limit.rlim_cur = std::min(count, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

/// Copies the head, and hides from the library what would make it compress, cut or take apart a body by itself.
void take_head(httplib::Request& head, HttpRequest& request) {
  request.method = head.method;
  request.path = std::exchange(head.path, "/");
  for (const auto& [name, value] : head.headers) request.headers.emplace(ascii_lowercase(name), value);
  head.headers.erase("Accept-Encoding");
  head.headers.erase("Content-Type");
  head.ranges.clear();
}

std::string read_body(const httplib::Request& head, const httplib::ContentReader& reader, const HttpOptions& options) {
  const size_t max_bytes = options.max_body_bytes;
  if (!head.has_header("Content-Length") && !head.has_header("Transfer-Encoding")) {
    throw ApiError(HttpStatus::LengthRequired, "length_required", "The request has no body, or no Content-Length.");
  }
  std::string body;
  bool too_long = std::strtoull(head.get_header_value("Content-Length").c_str(), nullptr, 10) > max_bytes;
  const auto append = [&](const char* bytes, size_t size) {
    too_long = body.append(bytes, size).size() > max_bytes;
    return !too_long;
  };
  if (!too_long && reader(append)) return body;
  if (!too_long && current->connection.is_out_of_time()) throw too_slow("body", options.patience.body);
  if (!too_long) throw ApiError(HttpStatus::BadRequest, "incomplete_body", "The request's body is cut off or damaged.");
  throw ApiError(
      HttpStatus::ContentTooLarge, "body_too_large",
      fmt::format("The request's body is longer than the limit of {}.", format_bytes(static_cast<int64_t>(max_bytes))));
}

void hand_over(HttpResponse response, httplib::Response& wire) {
  wire.status = static_cast<int>(response.status);
  for (const auto& [name, value] : response.headers) wire.set_header(name, value);
  if (!response.stream) return wire.set_content(response.body, response.content_type);
  const auto provide = [stream = std::move(response.stream)](size_t /*offset*/, httplib::DataSink& sink) {
    try {
      stream([&](std::string_view piece) {
        if (!piece.empty() && !sink.write(piece.data(), piece.size())) throw ClientLeft();
      });
    } catch (const std::exception&) {
      return false;  // The missing last chunk tells a client that is still there.
    }
    sink.done();
    return true;
  };
  wire.set_chunked_content_provider(response.content_type, provide);
}

}  // namespace

/// The library parses and formats. Its own loop has a fixed pool of threads and a backlog of 5, so this one accepts.
class HttpServer::Listener final : httplib::Server {
 public:
  Listener(HttpOptions options, HttpServer::Handler handler, Refuser refuser)
      : options_(std::move(options)), handler_(std::move(handler)), refuser_(std::move(refuser)) {
    route_everything();
    allow_descriptors(options_.max_connections + kOtherDescriptors);
    open_port();
    acceptor_ = std::thread([this] { accept_clients(); });
  }

  ~Listener() override {
    closing_ = true;
    acceptor_.join();
  }

  int port() const { return options_.port; }

 private:
  void route_everything() {
    set_pre_routing_handler([this](const httplib::Request& head, httplib::Response& response) {
      if (head.method == "POST") return HandlerResponse::Unhandled;
      respond(response);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const httplib::Request& head, httplib::Response& response, const httplib::ContentReader& reader) {
      current->request.read_body = [&] { return read_body(head, reader, options_); };
      respond(response);
    });
    // Unhandled keeps the library from applying the ranges and encodings of a broken head, and from giving a length.
    set_error_handler(HandlerWithResponse([this](const httplib::Request& /*head*/, httplib::Response& response) {
      if (!current->has_head) {
        hand_over(refuser_(explain_bad_head(response.status, options_.patience)), response);
        response.set_header("Content-Length", std::to_string(response.body.size()));
      }
      return HandlerResponse::Unhandled;
    }));
  }

  void respond(httplib::Response& response) const {
    try {
      hand_over(handler_(current->request), response);
    } catch (const ClientLeft&) {
      response.status = static_cast<int>(HttpStatus::BadRequest);
    }
  }

  void open_port() {
    // The library's default, SO_REUSEPORT, would let a second server take half of the clients.
    set_socket_options([](socket_t socket) { turn_on(socket, SOL_SOCKET, SO_REUSEADDR); });
    errno = EADDRNOTAVAIL;  // A name that does not resolve sets none.
    const int asked = options_.port;
    if (asked == 0) options_.port = bind_to_any_port(options_.host);
    if (asked == 0 ? options_.port <= 0 : !bind_to_port(options_.host, asked)) {
      throw system_error("Cannot listen on {}, port {}", options_.host, asked);
    }
    socket_.reset(svr_sock_);
    ::fcntl(socket_.get(), F_SETFD, FD_CLOEXEC);
    ::fcntl(socket_.get(), F_SETFL, O_NONBLOCK);
    ::listen(socket_.get(), SOMAXCONN);
  }

  void accept_clients() {
    std::list<std::future<void>> clients;
    while (!closing_) {
      pollfd interest{socket_.get(), POLLIN, 0};
      const bool knocked = ::poll(&interest, 1, kAcceptPause.count()) > 0;
      clients.remove_if([](const auto& client) { return client.wait_for(0s) == std::future_status::ready; });
      if (knocked && (std::ssize(clients) >= options_.max_connections || !accept_client(clients))) {
        std::this_thread::sleep_for(kAcceptPause);
      }
    }
  }

  bool accept_client(std::list<std::future<void>>& clients) {
    UniqueFd client(::accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!client) return false;
    turn_on(client.get(), IPPROTO_TCP, TCP_NODELAY);
    try {
      clients.push_back(std::async(std::launch::async, &Listener::serve, this, std::move(client)));
      return true;
    } catch (const std::system_error&) {
      return false;  // The system has no more threads to give.
    }
  }

  void serve(UniqueFd client) {
    Exchange exchange{HttpConnection(std::move(client), options_.patience, closing_)};
    exchange.request.client_left = [&] { return exchange.connection.client_left(); };
    current = &exchange;
    process(exchange.connection, [&](httplib::Request& head) {
      take_head(head, exchange.request);
      exchange.has_head = true;
      exchange.connection.expect_body(options_.max_body_bytes);
    });
    current = nullptr;
    exchange.connection.finish();
  }

  /// Later versions of the library also take the two ends' addresses.
  void process(auto& connection, const std::function<void(httplib::Request&)>& prepare) {
    bool closed = false;
    if constexpr (requires { this->process_request(connection, true, closed, prepare); }) {
      this->process_request(connection, /*close_connection=*/true, closed, prepare);
    } else {
      this->process_request(connection, "", 0, "", 0, /*close_connection=*/true, closed, prepare);
    }
  }

  HttpOptions options_;
  HttpServer::Handler handler_;
  Refuser refuser_;
  UniqueFd socket_;
  std::atomic<bool> closing_ = false;
  std::thread acceptor_;
};

HttpServer::HttpServer(const HttpOptions& options, Handler handler, Refuser refuser)
    : listener_(std::make_unique<Listener>(options, std::move(handler), std::move(refuser))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port(); }

}  // namespace lockstep
