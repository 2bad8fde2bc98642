// The only file that includes Boost, which is slow to compile.

#include "engine/serving/http/http_server.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <list>
#include <sstream>
#include <thread>
#include <utility>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/basic_dynamic_body.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/write.hpp>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/os/unique_fd.h"
#include "engine/serving/http/peer_user.h"
#include "engine/serving/http/transport.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using namespace std::chrono_literals;
using asio::ip::tcp;
using boost::beast::flat_buffer;
using boost::system::error_code;
using Clock = asio::steady_timer::clock_type;

constexpr size_t kReceiveBytes = size_t{16} << 10;
constexpr size_t kSmallBodyBytes = size_t{64} << 10;
constexpr size_t kMediumBodyBytes = size_t{1} << 20;
constexpr rlim_t kOtherDescriptors = 256;
constexpr auto kAcceptPause = 100ms;
constexpr auto kLingerTime = 5s;
constexpr auto kStopTime = 1s;

class Connection;

/// What the connections of one server share. But for `stopping`, it belongs to the thread that runs `io`.
struct ServerState {
  const HttpOptions options;
  const HttpHandlers handlers;
  std::optional<asio::ssl::context> tls = options.tls ? std::optional(make_tls_context(*options.tls)) : std::nullopt;
  asio::io_context io{1};
  asio::thread_pool small_bodies{1};
  asio::thread_pool medium_bodies{1};
  asio::thread_pool large_bodies{1};
  std::list<std::shared_ptr<Connection>> connections;  ///< The one that has been silent for longest comes first.
  size_t upload_bytes = 0;
  std::atomic<bool> stopping = false;
};

ApiError too_slow(std::string_view part, std::chrono::duration<double> timeout) {
  return {HttpStatus::RequestTimeout, "timeout",
          fmt::format("The request's {} has not arrived within {:g} s.", part, timeout.count())};
}

std::string_view view_of(boost::beast::string_view text) { return {text.data(), text.size()}; }

HttpRequest to_request(const http::request_header<>& head) {
  HttpRequest request{std::string(view_of(head.method_string())), path_of_target(view_of(head.target()))};
  for (const auto& field : head) {
    request.headers.emplace(ascii_lowercase(view_of(field.name_string())), view_of(field.value()));
  }
  return request;
}

/// One client's requests, in turn. A read is pending in every phase, so a hang-up is noticed at once. Each event
/// changes the state and then calls advance(), which does all that the new state allows.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(ServerState& server, tcp::socket socket)
      : server_(server),
        transport_(std::move(socket), server.tls),
        user_(peer_user(transport_.descriptor())),
        timer_(server.io) {}

  void start() {
    place_ = server_.connections.insert(server_.connections.end(), shared_from_this());
    enter(Phase::Head);
    advance();
  }

  bool awaits_answer() const { return phase_ == Phase::Handling || pending_ || rest_; }

  /// The server is stopping.
  void stop() {
    if (!awaits_answer() && phase_ != Phase::Writing) return close();
    keeps_alive_ = false;
    start_timer(Clock::now() + kStopTime);
  }

  /// The caller must hold a reference of its own.
  void close() {
    if (std::exchange(phase_, Phase::Closed) == Phase::Closed) return;
    forget_request();
    rest_ = nullptr;
    end_exchange();
    transport_.close();
    timer_.cancel();
    server_.connections.erase(place_);
  }

 private:
  enum class Phase : uint8_t {
    Head,
    Body,
    Handling,  ///< A worker has the body.
    Waiting,   ///< For `pending_` or `rest_` to have something.
    Writing,
    Lingering,  ///< Closing with unread bytes could destroy the response on its way, so those are discarded first.
    Closed,
  };

  void enter(Phase phase) {
    const HttpTimeouts& timeouts = server_.options.timeouts;
    phase_ = phase;
    if (phase == Phase::Head || phase == Phase::Lingering) end_exchange();
    if (server_.stopping) {  // The timer that stop() has started stands.
      if (phase == Phase::Head || phase == Phase::Body || phase == Phase::Lingering) close();
    } else if (phase == Phase::Head) {
      scanner_ = {};
      keeps_alive_ = omits_body_ = false;
      start_timer(Clock::now() + timeouts.head);
    } else if (phase == Phase::Body) {
      start_timer(Clock::now() + timeouts.body);
    } else if (phase == Phase::Writing) {
      start_timer(Clock::now() + timeouts.write);
    } else if (phase == Phase::Lingering) {
      transport_.end_output(shared_from_this());
      start_timer(Clock::now() + kLingerTime);
    } else {
      timer_.expires_at(Clock::time_point::max());
    }
  }

  void advance() {
    try {
      if (phase_ == Phase::Head) read_head();
      if (phase_ == Phase::Body) read_body();
      if (phase_ == Phase::Waiting) pull();
    } catch (const std::exception& error) {
      rest_ ? close() : refuse(error);
    }
    if (phase_ == Phase::Lingering) input_.clear();
    if (input_ended_ && (pending_ || rest_ || phase_ == Phase::Lingering)) close();
    receive();
  }

  void receive() {
    if (phase_ == Phase::Closed || is_receiving_ || input_ended_ || input_.size() > kMaxHeadBytes) return;
    is_receiving_ = true;
    transport_.read_some(asio::buffer(received_), [this, self = shared_from_this()](error_code error, size_t count) {
      if (phase_ == Phase::Closed) return;
      is_receiving_ = false;
      input_ended_ = error.failed();
      input_.append(received_.data(), count);
      server_.connections.splice(server_.connections.end(), server_.connections, place_);
      advance();
    });
  }

  void start_timer(Clock::time_point deadline) {
    timer_.expires_at(deadline);
    timer_.async_wait([this, self = shared_from_this()](error_code error) {
      // The timer may have been set anew after it had expired, and before this ran.
      if (error || timer_.expiry() > Clock::now()) return;
      // An idle client would take a 408 for the answer to its next request.
      if (phase_ == Phase::Head && !(has_responded_ && input_.empty()) && transport_.can_write()) {
        refuse(too_slow("head", server_.options.timeouts.head));
      } else if (phase_ == Phase::Body) {
        refuse(too_slow("body", server_.options.timeouts.body));
      } else {
        close();
      }
    });
  }

  void read_head() {
    input_.erase(0, input_.find_first_not_of("\r\n"));  // Some clients send a blank line after a body.
    if (input_.empty() && input_ended_) return close();
    const std::optional<size_t> size = scanner_.scan(input_);
    if (!size && input_ended_) throw malformed_head();
    if (!size) return;
    const HttpRequest request = parse_head(*size);
    exchange_ = request.exchange;
    keeps_alive_ = asks_to_keep_alive_ && parser_->is_done();  // An unread body must not pass for the next request.
    HttpRoute route = server_.handlers.route(request);
    if (const auto* response = std::get_if<HttpResponse>(&route)) return respond(*response);
    handler_ = std::get<BodyHandler>(std::move(route));
    expect_body(request);
  }

  HttpRequest parse_head(size_t size) {
    parser_.emplace();
    parser_->header_limit(2 * kMaxHeadBytes);                   // The scanner has applied ours.
    parser_->body_limit(std::numeric_limits<uint64_t>::max());  // Ours applies once the route wants the body.
    error_code error;
    parser_->put(asio::buffer(input_.data(), size), error);
    input_.erase(0, size);
    auto& message = parser_->get();
    if (error || !parser_->is_header_done()) throw malformed_head();
    if (message.count(http::field::transfer_encoding) > 0 && !parser_->chunked()) throw malformed_head();
    is_http_11_ = message.version() >= 11;
    asks_to_keep_alive_ = is_http_11_ && message.keep_alive();
    omits_body_ = message.method() == http::verb::head;
    HttpRequest request = to_request(message);
    request.user = user_;
    message.base().clear();  // Thousands of short fields take far more memory than their text.
    return request;
  }

  void expect_body(const HttpRequest& request) {
    if (!parser_->content_length() && !parser_->chunked()) {
      keeps_alive_ = false;
      throw ApiError(HttpStatus::LengthRequired, "length_required", "The request has no body, or no Content-Length.");
    }
    const size_t max_bytes = server_.options.max_body_bytes;
    if (parser_->content_length().value_or(0) > max_bytes) throw body_too_large(max_bytes);
    const std::string encoding = ascii_lowercase(request.header("content-encoding"));
    is_compressed_ = encoding == "gzip" || encoding == "deflate";
    framed_bytes_ = 0;
    parser_->eager(true);
    const bool awaits_leave = is_http_11_ && ascii_lowercase(request.header("expect")) == "100-continue";
    awaits_leave ? write("HTTP/1.1 100 Continue\r\n\r\n", Phase::Body) : enter(Phase::Body);
  }

  void read_body() {
    error_code error;
    while (!parser_->is_done() && !input_.empty() && !error) {
      const size_t used = parser_->put(asio::buffer(input_), error);
      input_.erase(0, used);
      framed_bytes_ += used;
    }
    const size_t max_bytes = server_.options.max_body_bytes;
    const size_t size = parser_->get().body().size();
    if (size > max_bytes || framed_bytes_ > 2 * max_bytes + kMaxHeadBytes) throw body_too_large(max_bytes);
    if (error && error != http::error::need_more) throw damaged_body();
    if (!parser_->is_done() && (input_ended_ || input_.size() > kMaxHeadBytes)) throw damaged_body();
    count_upload(size > kSmallBodyBytes ? size : 0);
    shed_uploads();
    if (phase_ == Phase::Body && parser_->is_done()) hand_body_to_worker();
  }

  void count_upload(size_t bytes) {
    server_.upload_bytes -= std::exchange(upload_bytes_, bytes);
    server_.upload_bytes += bytes;
  }

  /// This connection has just passed the limit, so it is among those that can be refused.
  void shed_uploads() {
    for (const std::shared_ptr<Connection>& other : server_.connections) {
      if (server_.upload_bytes <= server_.options.max_upload_bytes) return;
      if (other->phase_ != Phase::Body || other->upload_bytes_ == 0) continue;
      other->refuse(ApiError(HttpStatus::TooManyRequests, "queue_full",
                             "Too many large requests are arriving at once. Try again shortly."));
    }
  }

  asio::thread_pool& worker_for(size_t body_bytes) {
    if (is_compressed_ || body_bytes > kMediumBodyBytes) return server_.large_bodies;
    return body_bytes > kSmallBodyBytes ? server_.medium_bodies : server_.small_bodies;
  }

  void hand_body_to_worker() {
    keeps_alive_ = asks_to_keep_alive_;
    enter(Phase::Handling);
    asio::thread_pool& worker = worker_for(parser_->get().body().size());
    asio::post(worker, [self = shared_from_this(), handler = std::move(handler_),
                        body = std::move(parser_->get().body()), exchange = exchange_, is_compressed = is_compressed_,
                        work = asio::make_work_guard(server_.io)]() mutable {
      PendingResponse pending = self->handle_body(handler, body, is_compressed, exchange.get());
      asio::post(work.get_executor(), [self = std::move(self), pending = std::move(pending)]() mutable {
        self->await_response(std::move(pending));
      });
    });
  }

  /// On a worker's thread. What the handler throws comes out of the result.
  PendingResponse handle_body(const BodyHandler& handler, const flat_buffer& body, bool is_compressed,
                              const HttpExchange* exchange) {
    const Wake wake = [&io = server_.io, weak = weak_from_this()] {
      asio::post(io, [weak] {
        if (const std::shared_ptr<Connection> self = weak.lock()) self->advance();
      });
    };
    try {
      if (server_.stopping) throw server_is_stopping();
      const std::string_view text(static_cast<const char*>(body.data().data()), body.size());
      return is_compressed ? handler(decompress_body(text, server_.options.max_body_bytes), wake) : handler(text, wake);
    } catch (const std::exception& error) {
      return [refusal = word_refusal(error, exchange)] { return refusal; };
    }
  }

  void await_response(PendingResponse pending) {
    if (phase_ == Phase::Closed) return;
    forget_request();
    pending_ = std::move(pending);
    enter(Phase::Waiting);
    advance();
  }

  void forget_request() {
    count_upload(0);
    parser_.reset();
    handler_ = nullptr;
    pending_ = nullptr;
  }

  void pull() {
    if (pending_) {
      if (const std::optional<HttpResponse> response = pending_()) respond(*response);
    } else if (const std::optional<std::string> piece = rest_(); !piece) {
      rest_ = nullptr;
      write(is_http_11_ ? "0\r\n\r\n" : "", phase_after_response());
    } else if (!piece->empty()) {
      write(as_chunk(*piece), Phase::Waiting);
    }
  }

  HttpResponse word_refusal(const std::exception& error, const HttpExchange* exchange) const {
    return exchange != nullptr && exchange->refuse ? exchange->refuse(error) : server_.handlers.refuse(error);
  }

  void refuse(const std::exception& error) { respond(word_refusal(error, exchange_.get())); }

  void end_exchange() {
    const std::shared_ptr<HttpExchange> exchange = std::exchange(exchange_, nullptr);
    const std::optional<HttpStatus> status = std::exchange(status_, std::nullopt);
    if (exchange && exchange->ended) exchange->ended(status);
  }

  void respond(const HttpResponse& response) {
    forget_request();
    has_responded_ = true;
    status_ = response.status;
    server_.handlers.count(response.status);
    if (omits_body_) return write(head_of(response), phase_after_response());
    rest_ = response.rest;
    if (rest_) return write(head_of(response) + as_chunk(response.body), Phase::Waiting);
    write(head_of(response) + response.body, phase_after_response());
  }

  Phase phase_after_response() const { return keeps_alive_ ? Phase::Head : Phase::Lingering; }

  std::string head_of(const HttpResponse& response) const {
    http::response<http::empty_body> head;
    head.result(static_cast<unsigned>(response.status));
    head.set(http::field::content_type, response.content_type);
    for (const auto& [name, value] : response.headers) head.set(name, value);
    if (exchange_) {
      for (const auto& [name, value] : exchange_->headers) head.set(name, value);
    }
    head.keep_alive(keeps_alive_);
    response.rest ? head.chunked(is_http_11_) : head.content_length(response.body.size());
    std::ostringstream text;
    text << head.base();
    return text.str();
  }

  /// HTTP/1.0 has no chunks: its body ends when the connection does.
  std::string as_chunk(const std::string& piece) const {
    return is_http_11_ && !piece.empty() ? fmt::format("{:x}\r\n{}\r\n", piece.size(), piece) : piece;
  }

  void write(std::string bytes, Phase next) {
    output_ = std::move(bytes);
    write_from(0, next);
  }

  void write_from(size_t offset, Phase next) {
    enter(Phase::Writing);
    transport_.write_some(asio::buffer(output_) + offset,
                          [this, self = shared_from_this(), offset, next](error_code error, size_t count) {
                            if (error || phase_ == Phase::Closed) return close();
                            if (offset + count < output_.size()) return write_from(offset + count, next);
                            std::string().swap(output_);
                            enter(next);
                            advance();
                          });
  }

  ServerState& server_;
  std::list<std::shared_ptr<Connection>>::iterator place_;
  Transport transport_;
  const std::optional<uid_t> user_;
  asio::steady_timer timer_;
  Phase phase_ = Phase::Head;
  std::string input_;  ///< Received, and not yet parsed.
  std::string output_;
  bool is_receiving_ = false;
  bool input_ended_ = false;
  bool has_responded_ = false;

  // Of the present request.
  HeadScanner scanner_;
  std::shared_ptr<HttpExchange> exchange_;
  std::optional<HttpStatus> status_;
  std::optional<http::request_parser<http::basic_dynamic_body<flat_buffer>>> parser_;
  bool is_http_11_ = true;
  bool asks_to_keep_alive_ = false;
  bool keeps_alive_ = false;
  bool omits_body_ = false;
  bool is_compressed_ = false;
  size_t framed_bytes_ = 0;  ///< Of the body, with the framing of its chunks.
  size_t upload_bytes_ = 0;  ///< Its part of ServerState::upload_bytes.
  BodyHandler handler_;
  PendingResponse pending_;
  HttpResponse::Source rest_;

  std::array<char, kReceiveBytes> received_;
};

/// Raises the process's limit of descriptors. Returns how many connections leave it enough for its other work.
size_t allow_connections(size_t wanted) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = std::clamp<rlim_t>(wanted + kOtherDescriptors, limit.rlim_cur, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
  return std::min<size_t>(wanted, limit.rlim_cur - std::min(kOtherDescriptors, limit.rlim_cur / 2));
}

}  // namespace

/// Makes its sockets itself, since those that Asio makes would be inherited by the job's processes.
class HttpServer::Listener {
 public:
  Listener(const HttpOptions& options, HttpHandlers handlers)
      : server_{options, std::move(handlers)}, max_connections_(allow_connections(options.max_connections)) {
    listen(options.host, options.port);
    await_client();
    thread_ = std::thread([this] { server_.io.run(); });
  }

  ~Listener() {
    asio::post(server_.io, [this] { stop(); });
    thread_.join();
    server_.small_bodies.join();
    server_.medium_bodies.join();
    server_.large_bodies.join();
  }

  int port() const { return address_.port(); }

 private:
  void listen(const std::string& host, int port) {
    error_code error;
    for (const auto& found :
         tcp::resolver(server_.io).resolve(host, std::to_string(port), tcp::resolver::passive, error)) {
      error = listen_at(found.endpoint());
      if (!error) return;
    }
    throw environment_error("Cannot listen on {}, port {}: {}", host, port, error.message());
  }

  error_code listen_at(const tcp::endpoint& address) {
    const int socket = ::socket(address.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (socket < 0) return {errno, boost::system::system_category()};
    acceptor_ = tcp::acceptor(server_.io, address.protocol(), socket);
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    error_code error;
    acceptor_.bind(address, error);
    if (!error) acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    if (!error) address_ = acceptor_.local_endpoint();
    return error;
  }

  void await_client() {
    acceptor_.async_wait(tcp::acceptor::wait_read, [this](error_code /*error*/) {
      if (server_.stopping) return;
      if (make_room() && accept_client()) return await_client();
      pause_.expires_after(kAcceptPause);
      pause_.async_wait([this](error_code /*cancelled*/) { await_client(); });
    });
  }

  bool make_room() {
    if (server_.connections.size() < max_connections_) return true;
    const auto idle = std::ranges::find_if_not(server_.connections, &Connection::awaits_answer);
    if (idle == server_.connections.end()) return false;
    std::shared_ptr<Connection>(*idle)->close();
    return true;
  }

  /// False if the system lacks the means.
  bool accept_client() {
    UniqueFd client(::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!client) return errno == EAGAIN || errno == ECONNABORTED;
    tcp::socket socket(server_.io);
    error_code error;
    socket.assign(address_.protocol(), client.get(), error);
    if (error) return false;
    client.release();
    socket.set_option(tcp::no_delay(true), error);
    std::make_shared<Connection>(server_, std::move(socket))->start();
    return true;
  }

  /// The thread ends by itself when the last connection has.
  void stop() {
    server_.stopping = true;
    acceptor_.close();
    pause_.cancel();
    for (const std::shared_ptr<Connection>& connection : std::list(server_.connections)) connection->stop();
  }

  ServerState server_;
  const size_t max_connections_;
  tcp::acceptor acceptor_{server_.io};
  tcp::endpoint address_;
  asio::steady_timer pause_{server_.io};
  std::thread thread_;
};

void check_tls_files(const TlsFiles& files) { make_tls_context(files); }

HttpServer::HttpServer(const HttpOptions& options, HttpHandlers handlers)
    : listener_(std::make_unique<Listener>(options, std::move(handlers))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port(); }

}  // namespace lockstep
