#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/inference/hub/http.h"
#include "engine/inference/hub/hub_settings.h"

namespace lockstep {

/// A file of a model on the hub. `commit` and `etag` are checked to be safe as file names.
struct HubFile {
  std::string name;
  std::string commit;
  std::string etag;  ///< The SHA-256 of a large file, or the Git hash of a small one.
  int64_t size_bytes = 0;
};

struct HubLookup {
  std::optional<HubFile> file;
  /// The hub itself says that the model lacks the file. A mirror's bare 404 is not worth remembering.
  bool certainly_absent = false;
};

struct HubListing {
  std::string commit;
  std::vector<std::string> files;  ///< Paths that are checked to stay within a snapshot.
};

/// The hub still answers 408, 429 or 5xx after all the retries that are worth making.
class HubBusy : public Error {
 public:
  explicit HubBusy(const std::string& message) : Error(ErrorKind::Environment, message) {}
};

/// Asks the hub about one model. A refusal is bad input, and a broken connection is a NetworkError.
class HubClient {
 public:
  /// Receives the bytes that belong at `offset` in the file.
  using Sink = std::function<void(int64_t offset, std::string_view bytes)>;

  HubClient(HubSettings settings, std::string model);

  /// Whether to wait for a busy hub and ask again, which is the default. `on_tick` is called often during any such
  /// wait, and may throw to give up.
  void set_retries(bool retries, std::function<void()> on_tick = {});

  HubLookup look_up(const std::string& revision, const std::string& file);

  HubListing list_files(const std::string& revision);

  /// Fetches the file from `offset` on. A server that cannot resume sends all of it.
  void download(const HubFile& file, int64_t offset, const Sink& sink, const std::function<void()>& on_tick);

  /// Fills `out` from `offset` on, and fetches no more. A server that ignores ranges is an environment error.
  void read(const HubFile& file, int64_t offset, std::span<char> out);

  /// The refusal of a name that the hub does not know.
  Error unknown_model() const;

 private:
  std::string address(const std::string& revision, const std::string& file) const;

  /// Follows redirects until `is_enough` accepts a response or none is left. Only the hub sees the token.
  IncomingResponse send(OutgoingRequest request, const std::function<bool(const IncomingResponse&)>& is_enough);

  /// One hop of that, repeated for as long as a busy server is worth waiting for.
  IncomingResponse send_with_retries(const OutgoingRequest& request);

  /// Throws unless the response is a success or a redirect.
  void check(const IncomingResponse& response, const std::string& file) const;

  std::string token_advice() const;

  HubSettings settings_;
  std::string model_;
  bool model_exists_ = false;
  bool retries_ = true;
  std::function<void()> on_tick_;
  HttpClient http_;
};

}  // namespace lockstep
