#include "engine/inference/checkpoint/checkpoint.h"

#include <array>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include <sys/stat.h>

#include "engine/inference/hub/content_hashes.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/scoped.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using test::FailsWith;
using test::safetensors;
using testing::ElementsAre;

std::string entry(const char* name, const char* type, const std::string& shape, size_t begin, size_t end) {
  return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", name, type, shape, begin, end);
}

/// A file with one matrix, whose elements count up from 0.
std::string counting_matrix(const char* name, int rows, int columns, DType type = DType::Float32) {
  std::vector<float> values(static_cast<size_t>(rows) * columns);
  std::iota(values.begin(), values.end(), 0.0F);
  std::string data(values.size() * size_of(type), '\0');
  convert(values.data(), DType::Float32, data.data(), type, values.size());
  constexpr std::array kNames = {"F32", "BF16", "F16"};
  const std::string shape = fmt::format("{},{}", rows, columns);
  return safetensors("{" + entry(name, kNames.at(static_cast<size_t>(type)), shape, 0, data.size()) + "}", data);
}

class CheckpointTest : public testing::Test {
 protected:
  void write_weights(const std::string& content) const { folder.write("model.safetensors", content); }

  void write_index(const std::string& entries) const {
    folder.write("model.safetensors.index.json", R"({"weight_map": {)" + entries + "}}");
  }

  void expect_refusal(const std::string& message) const {
    EXPECT_THAT([&] { Checkpoint{folder.path()}; }, FailsWith(ErrorKind::BadInput, message));
  }

  test::TempFolder folder;
};

TEST_F(CheckpointTest, ListsWhatTransformersWrote) {
  const Checkpoint checkpoint(test::fixture("llama"));
  EXPECT_EQ(checkpoint.tensors().size(), 67);
  EXPECT_EQ(checkpoint.main_type(), DType::Float32);
  EXPECT_THAT(checkpoint.find("lm_head.weight")->shape, ElementsAre(499, 72));
  EXPECT_EQ(checkpoint.find("lm_head"), nullptr);
  EXPECT_EQ(checkpoint.bytes_read(), 0);
}

TEST_F(CheckpointTest, ReadsOnlyTheBlockFromEveryType) {
  for (const DType stored : {DType::Float32, DType::BFloat16, DType::Float16}) {
    write_weights(counting_matrix("w", 4, 5, stored));
    const Checkpoint checkpoint(folder.path());
    std::vector<float> block(6, -1);
    checkpoint.read(*checkpoint.find("w"), {1, 3}, {2, 4}, DType::Float32, block.data(), 3);
    EXPECT_THAT(block, ElementsAre(7, 8, -1, 12, 13, -1));
    EXPECT_EQ(checkpoint.bytes_read(), 4 * size_of(stored));
    EXPECT_EQ(checkpoint.main_type(), stored);
  }
}

TEST_F(CheckpointTest, ReadsWholeRowsBeyondOneBuffer) {
  constexpr int kRows = 700;
  constexpr int kColumns = 1000;
  write_weights(counting_matrix("w", kRows, kColumns));
  const Checkpoint checkpoint(folder.path());
  for (const int stride : {kColumns, kColumns + 3}) {
    std::vector<float> block(static_cast<size_t>(kRows) * stride);
    checkpoint.read(*checkpoint.find("w"), {5, kRows}, {0, kColumns}, DType::Float32, block.data(), stride);
    for (int i = 0; i < (kRows - 5) * kColumns; ++i) {
      ASSERT_EQ(block[i / kColumns * stride + i % kColumns], 5 * kColumns + i);
    }
  }
}

TEST_F(CheckpointTest, ReadsAVectorAsOneRowAndIgnoresMasks) {
  const std::array<uint16_t, 3> halves = {to_float16(1), to_float16(2), to_float16(3)};
  write_weights(safetensors(fmt::format(R"({{"__metadata__":{{}},{},{},{},{}}})", entry("v", "F16", "3", 0, 6),
                                        entry("none", "F32", "0,4", 6, 6), entry("count", "I64", "", 6, 14),
                                        entry("mask", "F32", "1,1,2,2", 14, 30)),
                            std::string(reinterpret_cast<const char*>(halves.data()), 6) + std::string(24, '\0')));
  const Checkpoint checkpoint(folder.path());
  EXPECT_EQ(checkpoint.main_type(), DType::Float16);
  std::array<uint16_t, 2> out{};
  const auto read = [&](const char* name, Range rows, Range columns) {
    checkpoint.read(*checkpoint.find(name), rows, columns, DType::BFloat16, out.data(), 2);
  };
  read("v", {0, 1}, {1, 3});
  read("v", {0, 1}, {3, 3});
  EXPECT_THAT(out, ElementsAre(to_bfloat16(2), to_bfloat16(3)));
  EXPECT_THROW(read("v", {1, 2}, {0, 1}), std::out_of_range);
  EXPECT_THROW(read("v", {0, 1}, {2, 4}), std::out_of_range);
  EXPECT_THAT([&] { read("count", {0, 1}, {0, 1}); }, FailsWith(ErrorKind::BadInput, "tensor count as I64"));
}

TEST_F(CheckpointTest, ReadsShardsAndChecksThemAgainstTheIndex) {
  write_index(R"("a": "1.safetensors", "b": "2.safetensors")");
  folder.write("1.safetensors", counting_matrix("a", 1, 2));
  expect_refusal("2.safetensors: No such file");
  folder.write("2.safetensors", counting_matrix("c", 2, 2));
  expect_refusal("2.safetensors lacks tensor b");

  folder.write("2.safetensors", counting_matrix("b", 2, 2));
  const Checkpoint checkpoint(folder.path());
  float last = 0;
  checkpoint.read(*checkpoint.find("b"), {1, 2}, {1, 2}, DType::Float32, &last, 1);
  EXPECT_EQ(last, 3);
  EXPECT_EQ(checkpoint.find("a")->file, folder.path() / "1.safetensors");
}

TEST_F(CheckpointTest, AnIndexCannotLeaveItsFolder) {
  for (const char* name : {R"("../w")", R"("/w")", R"("a/../../w")", R"("..")", R"("")", R"("w\u0000x")", "7"}) {
    write_index(fmt::format(R"("a": {})", name));
    expect_refusal("not a file name in its folder");
  }
  write_index("");
  expect_refusal("no weight_map");

  write_index(R"("a": "link.safetensors")");
  fs::create_symlink(test::fixture("gpt2/model.safetensors"), folder.path() / "link.safetensors");
  expect_refusal("outside the model's folder");
}

TEST_F(CheckpointTest, AnIndexHasLimits) {
  write_index(R"("a": "1.safetensors", "b": "2.safetensors")");
  fs::create_symlink(folder.write("1.safetensors", counting_matrix("a", 2, 2)), folder.path() / "2.safetensors");
  expect_refusal("2.safetensors is the same file as another shard");

  std::string entries = R"("a": "a")";
  for (int shard = 0; shard < 4096; ++shard) entries += fmt::format(R"(, "{0}": "{0}")", shard);
  write_index(entries);
  expect_refusal("more than 4096 files");
  fs::resize_file(folder.path() / "model.safetensors.index.json", (16 << 20) + 1);
  expect_refusal("limit of 16.0 MiB");
}

TEST_F(CheckpointTest, NamesWhatIsWrongWithAFile) {
  const std::string good = counting_matrix("w", 2, 2);
  const auto with_header = [](const std::string& entries) { return safetensors("{" + entries + "}", "12345678"); };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "model.safetensors is incomplete"},
      {good.substr(0, 20), "model.safetensors is incomplete"},
      {good.substr(0, good.size() - 1), fmt::format("has {} bytes and needs {}", good.size() - 1, good.size())},
      {good + "x", "follow its last tensor"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "is a Git LFS pointer"},
      {"<!DOCTYPE html><title>Sign in</title>", "not a safetensors file"},
      {safetensors("[]", ""), "not a safetensors file"},
      {safetensors("{]", ""), "not valid JSON"},
      {with_header(R"("a": 1)"), "tensor a has no dtype"},
      {with_header(entry("a", "F32", "-2", 0, 8)), "tensor a has no valid shape"},
      {with_header(entry("a", "F32", "2,1,1,1,1,1,1,1,1", 0, 8)), "up to 8 dimensions"},
      {with_header(entry(std::string(1025, 'a').c_str(), "F32", "2", 0, 8)), "a… has a name of more than 1024 bytes"},
      {with_header(entry("a\\u0000b", "F32", "2", 0, 8)), "tensor a\\x00b has a name"},
      {with_header(entry("a", "F32", "2", 8, 0)), "no valid data_offsets"},
      {with_header(entry("a", "F32", "2", SIZE_MAX - 8, SIZE_MAX)), "no valid data_offsets"},
      {with_header(entry("a", "F32", "3", 0, 8)), "do not match F32 [3]"},
      {with_header(entry("a", "F32", "4294967296,4294967296", 0, 0)), "do not match"},
      {with_header(entry("a", "F32", "2", 0, 8) + "," + entry("b", "F32", "1", 4, 8)), "a and b overlap"},
      {with_header(entry("a", "F32", "1", 4, 8)), "a gap before tensor a"},
      {with_header(entry("a", "I8", "8", 0, 8)), "holds no float32, bfloat16 or float16 weights"},
  };
  for (const auto& [content, message] : cases) {
    write_weights(content);
    expect_refusal(message);
  }
}

TEST_F(CheckpointTest, AnyChangedHeaderByteOpensOrIsBadInput) {
  const std::string good = counting_matrix("w", 2, 3);
  int refused = 0;
  for (size_t at = 0; at < good.size() - 24; ++at) {
    for (const char byte : {'\0', '9', '"', '\xFF'}) {
      std::ofstream(folder.path() / "model.safetensors") << std::string(good).replace(at, 1, 1, byte);
      try {
        const Checkpoint checkpoint(folder.path());
      } catch (const Error& error) {
        ASSERT_EQ(error.kind(), ErrorKind::BadInput) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 200);
}

TEST_F(CheckpointTest, NamesWhatIsThereInsteadOfWeights) {
  expect_refusal("has no weights");
  const fs::path weights = folder.path() / "model.safetensors";
  fs::create_symlink("deleted-blob", weights);
  expect_refusal("model.safetensors: No such file");
  fs::remove(weights);
  ASSERT_EQ(::mkfifo(weights.c_str(), 0600), 0);
  expect_refusal("not a regular file");
}

TEST_F(CheckpointTest, RefusesAdaptersAndQuantisedWeightsByName) {
  write_weights(counting_matrix("up_proj.qweight", 1, 2));
  expect_refusal("is quantised (it has tensor up_proj.qweight), but its config.json has no quantization_config");
  for (const auto& [tensor, method] : {std::pair{"up_proj.q_weight", "EXL2"},
                                       {"up_proj.weight.absmax", "bitsandbytes"},
                                       {"up_proj.W_q", "HQQ"},
                                       {"up_proj.biases", "MLX"}}) {
    write_weights(counting_matrix(tensor, 1, 2));
    expect_refusal(fmt::format("is quantised with {}, which Lockstep does not read", method));
  }
  folder.write("adapter_config.json", "{}");
  expect_refusal("holds a PEFT adapter");
}

TEST_F(CheckpointTest, NoticesAFileThatShrinksAfterOpening) {
  write_weights(counting_matrix("w", 1, 2));
  const Checkpoint checkpoint(folder.path());
  const StoredTensor& tensor = *checkpoint.find("w");
  fs::resize_file(tensor.file, tensor.offset + 4);
  std::array<float, 2> out{};
  EXPECT_THAT([&] { checkpoint.read(tensor, {0, 1}, {0, 2}, DType::Float32, out.data(), 2); },
              FailsWith(ErrorKind::BadInput, "became shorter"));
}

TEST(Hashing, ReportsTheBytesReadSoFar) {
  constexpr int64_t kMiB = 1 << 20;
  const test::TempFolder folder;
  std::vector<int64_t> done;
  hash_files({folder.write("weights", std::string(9 * kMiB, 'w'))}, [&](const DownloadProgress& progress) {
    done.push_back(progress.done_bytes);
    return true;
  });
  EXPECT_THAT(done, ElementsAre(0, 4 * kMiB, 8 * kMiB));
}

TEST(Hashing, ReadsTheNotesOfThisVersion) {
  const std::string note = read_file(test::fixture("hashes/note"));
  const test::TempFolder cache;
  const test::ScopedVariable variable("XDG_CACHE_HOME", cache.path());
  EXPECT_EQ(std::to_string(hash_files({test::fixture("torch/views.safetensors")}, {}).at(0).hash), note);

  const fs::path other = cache.write("other", "content");
  struct stat state{};
  EXPECT_EQ(::stat(other.c_str(), &state), 0);
  cache.write(fmt::format("lockstep-hashes/1-{}-{}-7-{}.{}", state.st_dev, state.st_ino, state.st_ctim.tv_sec,
                          state.st_ctim.tv_nsec),
              note);
  EXPECT_EQ(std::to_string(hash_files({other}, {}).at(0).hash), note);
}

}  // namespace
}  // namespace lockstep
