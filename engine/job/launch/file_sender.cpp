#include "engine/job/launch/file_sender.h"

#include <algorithm>
#include <array>

#include <fcntl.h>

#include "engine/base/hash.h"
#include "engine/cluster/agent/survey/gpu_libraries.h"
#include "engine/cluster/protocol/node_command.h"
#include "engine/inference/checkpoint/adapter_files.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/model.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/inference/hub/hub_cache.h"
#include "engine/inference/hub/hub_settings.h"
#include "engine/inference/hub/locate.h"
#include "engine/os/folders.h"
#include "engine/os/model_files.h"
#include "engine/os/unique_fd.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr auto kReportInterval = 100ms;

std::vector<fs::path> settings_files(const fs::path& folder) {
  constexpr std::array<std::string_view, 4> kKinds{".json", ".jinja", ".txt", ".model"};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    // An index goes only with the weights that it lists.
    if (entry.is_regular_file() && std::ranges::count(kKinds, entry.path().extension().native()) > 0 &&
        !entry.path().native().ends_with(".index.json")) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

// Of several layouts in one folder, only that of the weights may arrive, and last, as the sign of a whole model.
void add_weights(std::vector<fs::path>& files, const fs::path& folder) {
  const std::vector<fs::path> weights = list_weight_files(folder);
  files.insert(files.end(), weights.begin(), weights.end());
  const bool safetensors = weights.front().extension() == ".safetensors";
  const fs::path index = folder / (safetensors ? "model.safetensors.index.json" : "pytorch_model.bin.index.json");
  if (fs::exists(index)) files.push_back(index);
}

Shipment pack(Artifact artifact, const std::string& label, std::vector<fs::path> paths,
              const DownloadObserver& hashing) {
  Shipment shipment{{artifact}, std::move(paths)};
  const std::vector<FileHash> hashes = hash_files(shipment.paths, hashing);
  uint64_t content = 0;
  for (size_t file = 0; file < hashes.size(); ++file) {
    shipment.offer.files.push_back({hashes[file].name, size_on_disk(shipment.paths[file]), hashes[file].hash});
    content = hash_combine(content, hashes[file].hash);
    for (const unsigned char letter : hashes[file].name) content = hash_combine(content, letter);
  }
  shipment.offer.folder = fmt::format("{}-{:016x}", label, content);
  return shipment;
}

/// It arrives in a folder of its own, where it is the one model. A plan needs only its headers.
Shipment pack_gguf(fs::path model, bool with_weights, const DownloadObserver& hashing) {
  if (!with_weights && !gguf::is_saved_header(model)) {
    const std::string stamp = fmt::format("{:016x}", stamp_files(list_weight_files(model)));
    model = gguf::Model(model).save_headers(user_folder(UserFolder::Cache) / "lockstep-headers" / stamp);
  }
  std::vector<fs::path> files = list_weight_files(model);
  std::ranges::for_each(files, check_model_file);
  return pack(Artifact::Model, model.stem(), std::move(files), hashing);
}

std::string read_part(const fs::path& path, const WantBytes& want) {
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(std::clamp<int64_t>(want.bytes, 1, kMaxFrameBytes), 0);
  const ssize_t count = file ? ::pread(file.get(), bytes.data(), bytes.size(), want.offset) : -1;
  if (count < 0) throw system_error("Cannot read {}", path.string());
  if (count != want.bytes) throw environment_error("{} has changed while it was being sent.", path.string());
  return bytes;
}

}  // namespace

Shipment pack_model(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing) {
  const bool with_weights = wanted.requires_weights();
  const ModelParts parts = with_weights ? ModelParts::Everything : ModelParts::Config;
  const fs::path folder = canonical_model_path(locate_model(wanted.name, parts, downloading, wanted.hub));
  if (gguf::is_gguf(folder)) return pack_gguf(folder, with_weights, hashing);
  std::vector<fs::path> files = settings_files(folder);
  if (with_weights) add_weights(files, folder);
  std::ranges::for_each(files, check_model_file);  // A link would arrive as a file, and the host would trust that.
  Shipment shipment = pack(Artifact::Model, folder.filename(), std::move(files), hashing);
  if (!fs::is_directory(expand_home(wanted.name))) {
    shipment.offer.hub_model = wanted.name;
    shipment.offer.folder = folder.filename();
  }
  return shipment;
}

Shipment pack_adapter(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing) {
  const fs::path folder = fs::canonical(locate_adapter(wanted.adapter, downloading, wanted.hub));
  std::vector<fs::path> files = list_adapter_files(folder);
  std::ranges::for_each(files, check_model_file);
  Shipment shipment = pack(Artifact::Adapter, folder.filename(), std::move(files), hashing);
  if (!fs::is_directory(expand_home(wanted.adapter))) {
    shipment.offer.hub_model = wanted.adapter;
    shipment.offer.folder = folder.filename();
  }
  return shipment;
}

Shipment pack_draft_model(const FindModel& wanted, const DownloadObserver& downloading,
                          const DownloadObserver& hashing) {
  Shipment shipment =
      pack_model({.name = wanted.draft_model, .weights = wanted.weights, .hub = {.token = wanted.hub.token}},
                 downloading, hashing);
  shipment.offer.artifact = Artifact::DraftModel;
  return shipment;
}

Shipment pack_library(GpuLibraryKind kind, int cuda_major, int capability, const fs::path& node_program,
                      const DownloadObserver& hashing) {
  const bool nccl = kind == GpuLibraryKind::Nccl;
  const FoundLibraries found = find_gpu_libraries(
      kind, cuda_major,
      node_program == lockstep::node_program() ? node_command({}) : std::vector{node_program.string()});
  std::vector<std::string> reasons;
  for (const GpuLibrary& library : found.libraries) {
    std::optional<std::string> reason = why_too_old(library, capability);
    if (!reason && !library.cxx_runtime.empty()) reason = library.path + " needs a C++ runtime that hosts may lack";
    if (!reason) return pack(nccl ? Artifact::Nccl : Artifact::Cublas, name_of(kind), {library.path}, hashing);
    reasons.push_back(*reason);
  }
  for (const LibraryFailure& failure : found.failures) reasons.push_back(failure.cause);
  throw environment_error(
      "This computer has no {} for CUDA {} to copy{}. Install one here with 'pip install --user -U {}'.", name_of(kind),
      cuda_major, reasons.empty() ? "" : fmt::format(": {}", fmt::join(reasons, "; ")), wheel_of(kind, cuda_major));
}

FileSender::~FileSender() {
  cancel();
  tasks_.push([](const std::stop_token& /*stop*/) {});
}

void FileSender::offer(const Receiver& receiver, Artifact artifact, Pack pack) {
  add(receiver, artifact, [this, receiver, artifact, pack = std::move(pack)](const std::stop_token& stop) {
    std::chrono::steady_clock::time_point next_report;
    const auto observer = [&](HostStage stage) {
      return [&, stage](const DownloadProgress& progress) {
        if (const auto now = std::chrono::steady_clock::now(); now >= next_report) {
          next_report = now + kReportInterval;
          receiver.sink(HostProgress{receiver.name, stage, progress.file + " on this computer", progress.done_bytes,
                                     progress.total_bytes});
        }
        return !stop.stop_requested();
      };
    };
    if (!shipments_.contains(artifact)) {
      shipments_.emplace(artifact, pack(observer(HostStage::Downloading), observer(HostStage::Hashing)));
    }
    receiver.link->send(shipments_.at(artifact).offer);
  });
}

void FileSender::serve(const Receiver& receiver, WantBytes want) {
  add(receiver, std::nullopt, [this, link = receiver.link, want](const std::stop_token& /*stop*/) {
    link->send_block(read_part(shipments_.at(want.artifact).paths.at(want.file), want));
  });
}

void FileSender::send_later(const Receiver& receiver, std::function<ToAgent()> make) {
  add(receiver, std::nullopt,
      [link = receiver.link, make = std::move(make)](const std::stop_token& /*stop*/) { link->send(make()); });
}

void FileSender::add(const Receiver& receiver, std::optional<Artifact> to_offer, Task task) {
  tasks_.push([sink = receiver.sink, to_offer, task = std::move(task)](const std::stop_token& stop) {
    try {
      task(stop);
    } catch (const std::exception& error) {
      sink(SendingFailed{to_failure(error), to_offer});
    }
  });
  if (thread_.joinable()) return;
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (const std::optional<Task> next = tasks_.pop(1h)) (*next)(stop);
    }
  });
}

}  // namespace lockstep
