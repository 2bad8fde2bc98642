#include <algorithm>
#include <map>

#include "kernels/cuda/communicator.h"
#include "kernels/cuda/entry.h"
#include "kernels/cuda/operations.h"
#include "kernels/cuda/rows.h"

namespace lockstep::cuda {
namespace {

using Forward = std::function<void(Operations&, Communicator&)>;
using Graph = Handle<cudaGraphExec_t, cudaGraphExecDestroy>;

class CudaBackend final : public Backend {
 public:
  CudaBackend(const BackendSetup& setup, Recorder& recorder)
      : recorder_(recorder),
        stream_(setup.device),
        step_(setup.limits),
        communicator_(setup, recorder, stream_, step_.view()),
        operations_(setup.limits, stream_, step_, communicator_.books()) {}

  // Freeing memory waits for the device, which a transfer to a lost peer would keep busy for ever.
  ~CudaBackend() override {
    graphs_.clear();
    communicator_.leave();
  }

  void* allocate(int64_t bytes) override { return memory_.emplace_back(allocate_device_bytes(bytes)).get(); }

  void upload(void* target, const void* source, int64_t bytes) override {
    check(cudaSetDevice(stream_.device()), "open the GPU");
    copy_and_wait(target, source, bytes);
  }

  void download(void* target, const void* source, int64_t bytes) override { copy_and_wait(target, source, bytes); }

  void fill_random(MatrixView out, uint64_t key, int first_row, float centre, float spread) override {
    cuda::fill_random(stream_, out, key, first_row, centre, spread);
  }

  void prepare(const Linear& linear, int max_rows) override { operations_.prepare(linear, max_rows); }

  void join(Rendezvous& rendezvous) override { communicator_.join(rendezvous); }

  void run(const Batch& batch, const Forward& forward) override {
    step_.upload(batch, recorder_.first_of_step(), recorder_.announced(0).collective, stream_);
    if (batch.bucket == 0) {
      enqueue(forward);
    } else {
      Graph& graph = graphs_[batch.bucket];
      if (!graph) graph = capture(forward);
      check(cudaGraphLaunch(graph.get(), stream_.for_other_work()), "launch a step");
    }
    stream_.wait([this] { communicator_.check_health(); });
  }

  std::vector<LogitSummary> logit_summaries() override { return operations_.logit_summaries(); }

  double measure_copy_speed() override {
    constexpr int kRounds = 10;
    constexpr int kRowWords = 1 << 16;
    constexpr size_t kMostBytes = size_t{2} << 30;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes), "read the free memory");
    const int rows = static_cast<int>(std::min(kMostBytes, free_bytes / 3) / (kRowWords * sizeof(float)));
    const int64_t bytes = int64_t{rows} * kRowWords * size_of(DType::Float32);
    const DeviceMemory<> source = allocate_device_bytes(bytes);
    const DeviceMemory<> target = allocate_device_bytes(bytes);
    fill_random({source.get(), DType::Float32, rows, kRowWords, kRowWords}, 1, 0, 0, 1);

    const double seconds = stream_.best_seconds(kRounds, [&] {
      check(cudaMemcpyAsync(target.get(), source.get(), bytes, cudaMemcpyDeviceToDevice, stream_.for_other_work()),
            "copy memory");
    });
    return 2 * static_cast<double>(bytes) / seconds;
  }

 private:
  void enqueue(const Forward& forward) {
    forward(operations_, communicator_);
    communicator_.end_step();
  }

  Graph capture(const Forward& forward) {
    check(cudaStreamBeginCapture(stream_.for_other_work(), cudaStreamCaptureModeRelaxed), "record a step");
    enqueue(forward);
    cudaGraph_t handle = nullptr;
    check(cudaStreamEndCapture(stream_.for_other_work(), &handle), "record a step");
    const Handle<cudaGraph_t, cudaGraphDestroy> recording(handle);
    cudaGraphExec_t graph = nullptr;
    check(cudaGraphInstantiate(&graph, handle, 0), "prepare a recorded step");
    return Graph(graph);
  }

  Recorder& recorder_;
  Stream stream_;
  StepState step_;
  CudaCommunicator communicator_;
  CudaOperations operations_;
  std::vector<DeviceMemory<>> memory_;
  std::map<int, Graph> graphs_;  ///< By bucket.
};

}  // namespace
}  // namespace lockstep::cuda

lockstep::Backend* lockstep_make_cuda_backend(const lockstep::BackendSetup& setup, lockstep::Recorder& recorder) {
  return new lockstep::cuda::CudaBackend(setup, recorder);
}
