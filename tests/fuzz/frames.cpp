#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/cluster/protocol/codec.h"
#include "engine/cluster/protocol/framing.h"
#include "engine/job/daemon/messages.h"
#include "engine/job/launch/gather_trial.h"
#include "engine/job/launch/host_checks.h"
#include "engine/job/launch/library_choice.h"
#include "engine/job/launch/pair_probe.h"
#include "tests/fuzz/target.h"

namespace lockstep::fuzz {
namespace {

/// Nothing for a stream that is refused.
std::optional<std::vector<std::string>> read_frames(std::string_view stream, size_t piece_bytes) {
  FrameReader reader;
  LogReader log;
  std::vector<std::string> frames;
  const bool whole = accepts([&] {
    for (size_t at = 0; at < stream.size(); at += piece_bytes) {
      log.read(stream.substr(at, piece_bytes));
      for (std::string& frame : reader.read(stream.substr(at, piece_bytes))) frames.push_back(std::move(frame));
    }
  });
  return whole ? std::optional(frames) : std::nullopt;
}

template <typename Message>
std::optional<Message> read_as(std::string_view frame) {
  std::optional<Message> message;
  if (!accepts([&] { message = decode<Message>(frame); })) return std::nullopt;
  const std::string written = encode(message.value());
  bool same = false;
  accepts([&] { same = encode(decode<Message>(written)) == written; });
  require(same, "a message that was read can be passed on unchanged");
  return message;
}

void judge(const HostInspected& host) {
  check_bundle("a", host.inventory, host.facts);
  check_shared_memory("a", host.facts);
  check_disk("a", host.facts);
  nccl_defaults(host, address_by_site(host));
  check_rdma(std::vector<RdmaHost>{{"a", &host.facts}});
  std::vector<Placement> placements;
  for (const DeviceInfo& device : host.inventory.devices) placements.push_back({"a", device});
  if (placements.empty()) return;
  check_devices("a", host.inventory, host.facts, placements);
  const LibraryHost offer{"a", usable_backends(host.facts, placements), host.facts.libraries,
                          host.facts.library_failures, newest_capability(host.facts, placements)};
  if (!offer.backends.empty()) choose_libraries(std::vector{offer, {"b", {12080}}}, true, false);
}

/// The parts of a launch that listen to agents.
void handle_event(const std::vector<FromAgent>& messages) {
  const auto drop = [](size_t /*host*/, const ToAgent& /*message*/) {};
  const JobPlan plan{.stages = {{{0, 2}}}, .ranks = {{0, "a"}, {1, "b"}}};
  GatherTrial trial({{{{0, plan}}}, {{{1, plan}}}}, {kPeerCopies}, drop);
  PairProbe probe({{0, "a"}, {1, "b"}}, {}, PairProbe::Measures::AllLinks, drop);
  for (const FromAgent& message : messages) {
    if (const auto* host = std::get_if<HostInspected>(&message)) judge(*host);
    for (const size_t host : {0, 1}) {
      trial.receive(host, message);
      probe.receive(host, message);
    }
  }
  trial.tick(std::chrono::hours(1));
  probe.tick(std::chrono::hours(1));
  trial.kernel_checks();
  probe.checks();
}

/// What a peer sends after the header; or, if it starts with '!', with a greeting and a header of its own.
const Target kFramesTarget("frames", [](std::string_view input) {
  const std::string stream = (input.starts_with('!') ? "" : stream_header()) + std::string(input);
  const auto frames = read_frames(stream, stream.size());
  require(frames == read_frames(stream, 7), "it does not matter how the bytes arrive");
  std::vector<FromAgent> from_agent;
  for (const std::string& frame : frames.value_or(std::vector<std::string>())) {
    if (decode_block(frame)) continue;
    read_as<ToAgent>(frame);
    read_as<ToRank>(frame);
    read_as<FromRank>(frame);
    read_as<ToController>(frame);
    read_as<FromController>(frame);
    if (std::optional<FromAgent> message = read_as<FromAgent>(frame)) from_agent.push_back(std::move(*message));
  }
  handle_event(from_agent);
});

}  // namespace
}  // namespace lockstep::fuzz
