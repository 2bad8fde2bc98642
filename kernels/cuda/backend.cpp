#include <exception>
#include <map>
#include <tuple>

#include "engine/inference/backend/footprint.h"
#include "kernels/cuda/comm/communicator.h"
#include "kernels/cuda/entry.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/quantised/packing.h"
#include "kernels/cuda/rows.h"
#include "kernels/cuda/runtime/hasher.h"
#include "kernels/cuda/runtime/memory_speed.h"
#include "kernels/cuda/runtime/uploader.h"
#include "kernels/cuda/sampling/sampler.h"

namespace lockstep::cuda {
namespace {

using Forward = std::function<void(Operations&, Communicator&)>;
using Graph = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

struct RecordedStep {
  Graph graph;
  HostWork host;
};

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendSetup& setup, Recorder& recorder)
      : recorder_(recorder),
        stream_(setup.device),
        step_(setup.limits),
        communicator_(setup, recorder, stream_, step_.view()),
        scratch_(take_scratch(footprint::shared_scratch_bytes(setup.limits))),
        gemm_(setup.limits, stream_, scratch_),
        sampler_(stream_, scratch_),
        operations_(setup.limits, stream_, step_, communicator_.recorder_view(), gemm_) {}

  // Freeing memory waits for the device, which a transfer to a lost peer would keep busy for ever.
  ~CudaBackend() override {
    graphs_.clear();
    communicator_.leave();
  }

  void* allocate(int64_t bytes) override { return memory_.emplace_back(allocate_device_bytes(bytes)).get(); }

  void* allocate_host(int64_t bytes) override { return pinned_.emplace_back(allocate_host_bytes(bytes)).get(); }

  void upload(void* target, const void* source, int64_t bytes) override { uploader_.upload(target, source, bytes); }

  void upload_packed(MatrixView target, const QuantisedRows& rows) override {
    const std::vector<std::byte> packed = pack(rows, target.type);
    upload(target.data, packed.data(), std::ssize(packed));
  }

  void download(void* target, const void* source, int64_t bytes) override {
    stream_.wait([this] { communicator_.check_health(); });
    copy_and_wait(target, source, bytes);
  }

  void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) override {
    cuda::fill_random(stream_, out, key, first_row, centre, spread);
  }

  uint64_t hash(const void* memory, int64_t bytes) override { return hasher_.hash(memory, bytes); }

  void prepare(const Linear& linear, int max_rows) override { gemm_.prepare(linear, max_rows); }

  void join(Rendezvous& rendezvous, Links& links) override { communicator_.join(rendezvous, links); }

  void run(const Batch& batch, const Forward& forward) override {
    run_beside(batch, forward, [] {});
  }

  void run_beside(const Batch& batch, const Forward& forward, const std::function<void()>& host_work) override {
    recorder_.note_size(batch.rows(), batch.attention_pairs());
    step_.upload(batch, recorder_.first_of_step(), recorder_.announced(0).collective, stream_);
    const bool drilled = communicator_.begin_step(batch.step);
    if (batch.bucket == 0) {
      enqueue(forward);
    } else {
      auto& [graph, host] = graphs_[{batch.bucket, batch.chained, step_.shares_prefixes(), drilled}];
      if (!graph) graph = capture(forward, host);
      if (host.before) host.before();
      check(cudaGraphLaunch(graph.get(), stream_.for_other_work()), "launch a step");
      if (host.after) host.after();
    }
    host_work();
    stream_.wait([this] { communicator_.check_health(); });
    communicator_.conclude_step();
  }

  std::vector<LogitSummary> logit_summaries() override { return operations_.logit_summaries(); }

  std::vector<ChosenToken> choose_tokens(MatrixView logits, std::span<const TokenChoice> choices) override {
    return sampler_.choose(logits, choices);
  }

  std::vector<std::vector<ChosenToken>> top_logits(MatrixView logits, std::span<const int> rows, int count) override {
    return sampler_.top_logits(logits, rows, count);
  }

  DeviceSpeed measure_speed() override {
    return {measure_copy_speed(stream_), measure_host_speed(stream_), gemm_.measure_library()};
  }

 private:
  std::span<std::byte> take_scratch(int64_t bytes) {
    return {static_cast<std::byte*>(allocate(bytes)), static_cast<size_t>(bytes)};
  }

  void enqueue(const Forward& forward) {
    forward(operations_, communicator_);
    communicator_.end_step();
  }

  Graph capture(const Forward& forward, HostWork& host) {
    const RaisedGauge setting_up(recorder_, Gauge::SettingUp);
    check(cudaStreamBeginCapture(stream_.for_other_work(), cudaStreamCaptureModeRelaxed), "record a step");
    // An unfinished recording would hold on to NCCL's communicators, and keep them from being aborted.
    std::exception_ptr failure;
    communicator_.defer_to(&host);
    try {
      enqueue(forward);
    } catch (...) {
      failure = std::current_exception();
    }
    communicator_.defer_to(nullptr);
    cudaGraph_t handle = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_.for_other_work(), &handle);
    const Handle<cudaGraph_t, cudaGraphDestroy> recording(handle);
    if (failure) std::rethrow_exception(failure);
    check(status, "record a step");
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, handle, 0), "prepare a recorded step");
    Graph result(graph);
    check(cudaGraphUpload(graph, stream_.for_other_work()), "prepare a recorded step");
    return result;
  }

  Recorder& recorder_;
  Stream stream_;
  StepState step_;
  CudaCommunicator communicator_;
  std::vector<DeviceMemory<>> memory_;
  std::vector<HostMemory<>> pinned_;
  Uploader uploader_{stream_.device()};
  std::span<std::byte> scratch_;
  GemmDispatcher gemm_;
  Sampler sampler_;
  Hasher hasher_{stream_};
  CudaOperations operations_;

  /// By bucket, and by whether the step is chained, shares prefixes and is drilled.
  std::map<std::tuple<int, bool, bool, bool>, RecordedStep> graphs_;
};

}  // namespace
}  // namespace lockstep::cuda

lockstep::Backend* lockstep_make_cuda_backend(const lockstep::BackendSetup& setup, lockstep::Recorder& recorder) {
  return new lockstep::cuda::CudaBackend(setup, recorder);
}
