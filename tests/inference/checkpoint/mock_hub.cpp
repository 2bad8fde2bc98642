#include "tests/inference/checkpoint/mock_hub.h"

#include <array>
#include <sstream>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <openssl/evp.h>
#include <sys/socket.h>

namespace lockstep::test {
namespace {

Request read_request(int connection) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n") && ::read(connection, &byte, 1) == 1;) head += byte;
  const auto header = [&](const std::string& name) {
    const size_t at = head.find("\r\n" + name + ": ");
    const size_t start = at + name.size() + 4;
    return at == std::string::npos ? "" : head.substr(start, head.find('\r', start) - start);
  };
  Request request{.authorization = header("Authorization"), .range = header("Range")};
  std::istringstream(head) >> request.method >> request.path;
  return request;
}

bool is_large(const std::string& name) { return name.ends_with(".safetensors") || name.ends_with(".gguf"); }

Reply send_file(const Request& request, const std::string& content) {
  if (request.range.empty()) return {.body = content};
  const size_t start = std::stoul(request.range.substr(request.range.find('=') + 1));
  const size_t last =
      request.range.ends_with('-') ? content.size() - 1 : std::stoul(request.range.substr(request.range.find('-') + 1));
  return {206,
          {{"Content-Range", fmt::format("bytes {}-{}/{}", start, last, content.size())}},
          content.substr(start, last + 1 - start)};
}

}  // namespace

LoopbackServer::LoopbackServer(std::function<Reply(const Request&)> answer)
    : answer_(std::move(answer)), address_(fmt::format("http://127.0.0.1:{}", listener_.port)) {
  thread_ = std::thread([this] {
    while (const UniqueFd connection{::accept4(listener_.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)})
      serve(connection.get());
  });
}

LoopbackServer::~LoopbackServer() {
  ::shutdown(listener_.socket.get(), SHUT_RDWR);
  thread_.join();
}

std::vector<Request> LoopbackServer::take_requests() {
  const std::lock_guard lock(mutex_);
  return std::exchange(requests_, {});
}

void LoopbackServer::serve(int connection) {
  const Request request = read_request(connection);
  {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
  }
  const Reply reply = answer_(request);
  if (reply.status == 0) return;
  std::string text =
      fmt::format("HTTP/1.1 {} Mock\r\nConnection: close\r\nContent-Length: {}\r\n", reply.status, reply.body.size());
  for (const auto& [name, value] : reply.headers) text += fmt::format("{}: {}\r\n", name, value);
  text += "\r\n" + reply.body.substr(0, request.method == "HEAD" ? 0 : reply.hang_up_after);
  ::send(connection, text.data(), text.size(), MSG_NOSIGNAL);
}

void MockHub::publish(const std::string& commit, const std::map<std::string, std::string>& files,
                      const std::string& repository) {
  const std::lock_guard lock(mutex_);
  repository_ = repository;
  commit_ = commit;
  files_ = files;
}

void MockHub::tamper(Tamper change) {
  const std::lock_guard lock(mutex_);
  tamper_ = std::move(change);
}

std::string MockHub::etag(const std::string& name, const std::string& content) {
  const std::string hashed = is_large(name) ? content : fmt::format("blob {}{}{}", content.size(), '\0', content);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_Digest(hashed.data(), hashed.size(), digest.data(), &size, is_large(name) ? EVP_sha256() : EVP_sha1(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest.begin(), digest.begin() + size, ""));
}

Reply MockHub::answer(const Request& request) {
  const std::lock_guard lock(mutex_);
  Reply reply = route(request);
  if (tamper_) tamper_(request, reply);
  return reply;
}

Reply MockHub::route(const Request& request) const {
  constexpr std::string_view kContent = "/content/";
  const std::string resolve = "/" + repository_ + "/resolve/";
  if (request.path.starts_with(kContent)) return send_file(request, files_.at(request.path.substr(kContent.size())));
  if (request.path.starts_with("/api/models/" + repository_ + "/revision/")) {
    nlohmann::json model = {{"sha", commit_}, {"siblings", nlohmann::json::array()}};
    for (const auto& [name, content] : files_) model["siblings"].push_back({{"rfilename", name}});
    return {.body = model.dump()};
  }
  if (!request.path.starts_with(resolve)) return {401};
  const std::string name = request.path.substr(request.path.find('/', resolve.size()) + 1);
  const auto file = files_.find(name);
  if (file == files_.end()) return {404, {{"X-Error-Code", "EntryNotFound"}, {"X-Repo-Commit", commit_}}};

  Reply reply{.status = is_large(name) ? 302 : 307, .body = "Redirecting"};
  reply.headers = {{"X-Repo-Commit", commit_},
                   {"X-Linked-Etag", '"' + etag(name, file->second) + '"'},
                   {"Location", (is_large(name) ? store_.address() : "") + "/content/" + name}};
  if (is_large(name)) reply.headers["X-Linked-Size"] = std::to_string(file->second.size());
  return reply;
}

}  // namespace lockstep::test
