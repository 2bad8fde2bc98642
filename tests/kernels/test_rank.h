#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "engine/inference/links/rank_links.h"
#include "tests/kernels/values.h"
#include "tests/support/device.h"

namespace lockstep::test {

/// On the CPU, calls `check` under each instruction set that this processor has, with several thread counts. On a GPU,
/// calls it once.
void for_each_variant(const std::function<void(int threads)>& check);

/// For a suite of TEST_P over the three types.
inline const auto kAllTypes = testing::Values(DType::Float32, DType::BFloat16, DType::Float16);
inline std::string type_name(const testing::TestParamInfo<DType>& info) { return std::string(to_string(info.param)); }

/// A step of these chunks. Each starts at position 0 with token 0, and has pages of its own.
Batch batch_of(const std::vector<int>& lengths, int bucket = 0);

/// A BackendMaker for the device under test.
inline std::unique_ptr<Backend> make_selftest_backend(const WorkLimits& limits, Recorder& recorder) {
  return make_test_backend({.limits = limits, .threads = 2}, recorder);
}

/// Ranks that are threads of this process meet here.
class MemoryRendezvous final : public Rendezvous {
 public:
  void publish(const std::string& key, const std::string& value) override;
  std::string await(const std::string& key) override;

 private:
  std::mutex mutex_;
  std::condition_variable published_;
  std::map<std::string, std::string> values_;
};

/// One rank, with limits that fit the small cases.
BackendSetup setup_for(DType type, int threads = 2);

/// A fresh back end of the kind under test, and its recorder. It touches the back end's memory only by copying.
class TestRank {
 public:
  using Forward = std::function<void(Operations&, Communicator&)>;

  explicit TestRank(BackendSetup setup);

  Backend& backend() { return *backend_; }

  /// A copy of `values`, padded with zeros; no matrix if it has neither rows nor columns.
  MatrixView input(const Values& values, DType type) { return upload(*backend_, values, type); }

  /// Uploads and prepares these outputs of the layer. Call it before the first step.
  Linear linear(const Layer& layer, Range outputs, DType type) {
    return upload(*backend_, layer, outputs, type, setup_.limits.rows);
  }

  /// A matrix with the stride of a sealed slot. It is full of guard bytes, as are its padding and one more row.
  MatrixView output(int rows, int columns, DType type);

  /// Restores the guard bytes of the first rows of an output().
  MatrixView wiped(MatrixView view, int rows);

  /// Reads an output(), and fails the test if a guard byte has changed.
  Values collect(MatrixView view);

  /// Leaves the padding as it is.
  void write(MatrixView view, const Values& values) { write_values(*backend_, view, values); }
  Values read(MatrixView view) { return read_values(*backend_, view); }

  /// Needed with several ranks.
  void join(Rendezvous& rendezvous);
  RankLinks& links() { return links_.value(); }

  /// Announces a collective for each site, runs the step, and returns their records.
  std::vector<Record> run(const Batch& batch, const std::vector<Site>& sites, const Forward& forward);
  void run(const Batch& batch, const std::function<void(Operations&)>& forward);

  /// Runs a step of this one layer, and collects its output.
  Values run_linear(MatrixView in, const Linear& linear, DType out_type);

  Recorder recorder;
  int64_t next_collective = 0;

 private:
  BackendSetup setup_;
  std::unique_ptr<Backend> backend_;
  std::optional<RankLinks> links_;
};

}  // namespace lockstep::test
