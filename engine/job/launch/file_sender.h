#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <thread>
#include <vector>

#include "engine/base/queue.h"
#include "engine/job/attempt/host_link.h"

namespace lockstep {

/// Files of this computer that a host lacks.
struct Shipment {
  OfferFiles offer;
  std::vector<std::filesystem::path> paths;  ///< For each of the offer's files.
};

/// A model as far as it is needed, from a folder or the hub's cache, after downloading it if need be.
Shipment pack_model(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing);

/// The same for its adapter, and for its draft model.
Shipment pack_adapter(const FindModel& wanted, const DownloadObserver& downloading, const DownloadObserver& hashing);
Shipment pack_draft_model(const FindModel& wanted, const DownloadObserver& downloading,
                          const DownloadObserver& hashing);

/// This computer's NCCL or cuBLASLt, for cards up to that compute capability. Throws, with a way to get one, if it has
/// none.
Shipment pack_library(GpuLibraryKind kind, int cuda_major, int capability, const std::filesystem::path& node_program,
                      const DownloadObserver& hashing);

/// Offers files to hosts, and reads the parts that they ask for, on a thread of its own. No method waits but the
/// destructor, and the links must outlive it.
class FileSender {
 public:
  using Pack = std::function<Shipment(const DownloadObserver& downloading, const DownloadObserver& hashing)>;

  /// Who is served. `sink` hears of progress on this computer, and of failure.
  struct Receiver {
    std::string name;
    HostLink* link = nullptr;
    HostLink::HostEventSink sink;
  };

  ~FileSender();

  /// Each artifact is packed once, for the first host that needs it.
  void offer(const Receiver& receiver, Artifact artifact, Pack pack);
  void serve(const Receiver& receiver, WantBytes want);

  /// Sends a message that is slow to make.
  void send_later(const Receiver& receiver, std::function<ToAgent()> make);
  void cancel() { thread_.request_stop(); }

 private:
  using Task = std::function<void(const std::stop_token&)>;

  void add(const Receiver& receiver, std::optional<Artifact> to_offer, Task task);

  Queue<Task> tasks_;
  std::map<Artifact, Shipment> shipments_;  ///< The thread's.
  std::jthread thread_;                     ///< From the first task on.
};

}  // namespace lockstep
