#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/loopback.h"

namespace lockstep::test {

struct Request {
  std::string method;
  std::string path;
  std::string authorization;
  std::string range;
};

struct Reply {
  int status = 200;  ///< 0 hangs up without a word.
  std::map<std::string, std::string> headers;
  std::string body;
  size_t hang_up_after = std::string::npos;  ///< Bytes of the body.
};

/// An HTTP server on the loopback interface, which answers one request a connection, one at a time.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<Reply(const Request&)> answer);
  ~LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;

  const std::string& address() const { return address_; }

  /// Those since the last call.
  std::vector<Request> take_requests();

 private:
  void serve(int connection);

  std::function<Reply(const Request&)> answer_;
  LoopbackPort listener_{true};
  std::string address_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

/// Serves one model as the hub does: small files behind a relative redirect, with their Git hashes, and
/// weights from a store at another address, with their SHA-256.
class MockHub {
 public:
  using Tamper = std::function<void(const Request&, Reply&)>;

  /// Makes these files the main branch.
  void publish(const std::string& commit, const std::map<std::string, std::string>& files,
               const std::string& repository = "owner/model");

  /// Lets a test change every reply of both servers.
  void tamper(Tamper change);

  LoopbackServer& front() { return front_; }
  LoopbackServer& store() { return store_; }

  static std::string etag(const std::string& name, const std::string& content);

 private:
  Reply answer(const Request& request);
  Reply route(const Request& request) const;

  std::mutex mutex_;
  std::string repository_ = "owner/model";
  std::string commit_;
  std::map<std::string, std::string> files_;
  Tamper tamper_;
  LoopbackServer store_{[this](const Request& request) { return answer(request); }};
  LoopbackServer front_{[this](const Request& request) { return answer(request); }};
};

}  // namespace lockstep::test
