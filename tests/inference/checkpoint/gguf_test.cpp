#include <cmath>
#include <functional>
#include <set>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/gguf/file_names.h"
#include "engine/inference/checkpoint/gguf/model.h"
#include "engine/inference/checkpoint/model_path.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"
#include "tests/support/gguf_file.h"
#include "tests/support/gguf_models.h"
#include "tests/support/scoped.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

std::vector<float> read_block(const Checkpoint& checkpoint, const StoredTensor& tensor, Range rows, Range columns) {
  std::vector<float> values(static_cast<size_t>(rows.size()) * columns.size());
  if (!tensor.quantised) {
    checkpoint.read(tensor, rows, columns, DType::Float32, values.data(), columns.size());
    return values;
  }
  const QuantisedRows unpacked = tensor.quantised->read(rows);
  std::vector<float> whole(unpacked.inputs);
  for (int row = 0; row < rows.size(); ++row) {
    unpacked.dequantise(row, whole);
    std::copy_n(&whole[columns.begin], columns.size(), &values[static_cast<size_t>(row) * columns.size()]);
  }
  return values;
}

Range rows_in(const StoredTensor& tensor) { return {0, tensor.shape.size() == 1 ? 1 : int(tensor.shape.front())}; }
Range columns_in(const StoredTensor& tensor) { return {0, int(tensor.shape.back())}; }

class GgufFixture : public testing::TestWithParam<const char*> {
 protected:
  const Checkpoint checkpoint{fixture(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Each, GgufFixture, testing::ValuesIn(kGgufModels), GgufName());

TEST_P(GgufFixture, HasTheNamesAndValuesOfTransformers) {
  const Json sums = read_json_file(fixture(gguf_reference(GetParam())))["sums"];
  ASSERT_EQ(checkpoint.tensors().size(), sums.size());
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    double sum = 0;
    double squares = 0;
    int64_t index = 0;
    for (const float value : read_block(checkpoint, tensor, rows_in(tensor), columns_in(tensor))) {
      const double term = double{value} * static_cast<double>(index++ % 251 + 1);
      sum += term;
      squares += term * term;
    }
    // Only the rounding of each weight to float32 may differ.
    EXPECT_NEAR(sum, sums.at(tensor.name).get<double>(), 1e-6 * std::sqrt(squares)) << tensor.name;
  }
}

TEST_P(GgufFixture, ReadsAnySliceAndNoMore) {
  const gguf::Model model(fixture(GetParam()));
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    const int width = columns_in(tensor).size();
    const std::vector<float> whole = read_block(checkpoint, tensor, rows_in(tensor), {0, width});
    const Range rows = tensor.shape.size() == 1 ? Range{0, 1} : Range{3, 14};
    const Range columns{1, 10};
    const int64_t bytes_before = checkpoint.bytes_read();
    const std::vector<float> slice = read_block(checkpoint, tensor, rows, columns);
    for (int index = 0; index < std::ssize(slice); ++index) {
      ASSERT_EQ(slice[index],
                whole[(rows.begin + index / columns.size()) * width + columns.begin + index % columns.size()])
          << tensor.name;
    }
    const auto stored = std::ranges::find_if(model.tensors(), [&](const auto& entry) {
      return entry.second.file->path() == tensor.file && entry.second.data.offset == tensor.offset;
    });
    EXPECT_EQ(checkpoint.bytes_read() - bytes_before,
              stored->second.type->bytes_of(int64_t{rows.size()} * (tensor.quantised ? width : columns.size())))
        << tensor.name;
  }
}

TEST_P(GgufFixture, IsDescribedAlikeByItsSavedHeaders) {
  const TempFolder folder;
  const fs::path header = gguf::Model(fixture(GetParam())).save_headers(folder.path());
  EXPECT_EQ(read_model_config(header), read_model_config(fixture(GetParam())));
  EXPECT_EQ(Checkpoint(header).tensors().size(), checkpoint.tensors().size());
  EXPECT_THAT(hash_weights(header, {}), IsEmpty());
  EXPECT_THAT([&] { locate_model(folder.path(), ModelParts::Everything); },
              FailsWith(ErrorKind::BadInput, "only the header"));
}

TEST(GgufFixtures, HaveEveryType) {
  std::set<std::string> seen;
  for (const char* model : kGgufModels) {
    const Checkpoint checkpoint(fixture(model));
    for (const StoredTensor& tensor : checkpoint.tensors()) seen.insert(tensor.type_name);
  }
  for (uint32_t id = 0; id < 256; ++id) {
    const gguf::TensorType* type = gguf::find_type(id);
    EXPECT_TRUE(type == nullptr || seen.contains(std::string(type->name))) << id;
  }
  EXPECT_EQ(seen.size(), 14);
}

class Gguf : public testing::Test {
 protected:
  using Edit = std::function<void(GgufFile&)>;

  fs::path write(const Edit& edit) const {
    GgufFile file = GgufFile::tiny_llama();
    edit(file);
    return folder.write("model.gguf", file.bytes());
  }

  static Edit with_keys(const Json& keys) {
    return [keys](GgufFile& file) { file.keys.update(keys); };
  }

  Json config_with(const Json& keys) const { return Json::parse(read_model_config(write(with_keys(keys)))); }

  static void expect_refusal(const fs::path& file, const std::string& cause) {
    const auto open = [&] {
      read_model_config(file);
      const Checkpoint checkpoint(file);
      for (const StoredTensor& tensor : checkpoint.tensors()) {
        read_block(checkpoint, tensor, rows_in(tensor), columns_in(tensor));
      }
    };
    EXPECT_THAT(open, FailsWith(ErrorKind::BadInput, cause));
  }
  void expect_refusal(const Edit& edit, const std::string& cause) const { expect_refusal(write(edit), cause); }

  /// Copies the split fixture, and returns the path of one of its files.
  fs::path copy_split_set(int number) const {
    for (const fs::path& file : gguf::split_set(fixture("gguf/qwen2-00001-of-00003.gguf"))) {
      fs::copy(file, folder.path(), fs::copy_options::overwrite_existing);
    }
    return folder.path() / fmt::format("qwen2-{:05}-of-00003.gguf", number);
  }

  TempFolder folder;
};

TEST_F(Gguf, RunsInBfloat16UnlessMostWeightsArePlain) {
  EXPECT_EQ(Checkpoint(write([](GgufFile&) {})).main_type(), DType::BFloat16);
  const fs::path plain =
      write([](GgufFile& file) { file.tensors["token_embd.weight"] = {{1000, 32}, 1, std::string(64'000, '\0')}; });
  EXPECT_EQ(Checkpoint(plain).main_type(), DType::Float16);
  EXPECT_EQ(Json::parse(read_model_config(plain))["dtype"], "float16");
}

TEST_F(Gguf, GivesEosTokensAndSamplingDefaults) {
  EXPECT_EQ(config_with(Json::object())["do_sample"], false);
  const Json config = config_with({{"general.sampling.temp", 0.6},
                                   {"general.sampling.top_k", 20},
                                   {"tokenizer.ggml.tokens", {"a", "<|im_end|>", "<|end|>", "b", "c", "d", "e", "f"}},
                                   {"tokenizer.ggml.token_type", {1, 3, 1, 3, 3, 3, 1, 1}},
                                   {"tokenizer.ggml.eos_token_id", 3},
                                   {"tokenizer.ggml.eot_token_id", 5},
                                   {"tokenizer.ggml.eom_token_id", -1}});
  EXPECT_EQ(config["eos_token_id"], Json({1, 3, 5}));
  EXPECT_EQ(config["do_sample"], true);
  EXPECT_EQ(config["temperature"], 0.6);
  EXPECT_EQ(config["top_k"], 20);
}

TEST_F(Gguf, EndsAnAnswerOnlyWhereTheWholeTurnEnds) {
  const auto endings = [&](const char* other) {
    return config_with({{"tokenizer.ggml.tokens", {"a", "<|end|>", other, "b", "c", "d", "e", "f"}},
                        {"tokenizer.ggml.token_type", {1, 3, 3, 1, 1, 1, 1, 1}}})["eos_token_id"];
  };
  EXPECT_EQ(endings("<turn|>"), Json({1, 2}));
  EXPECT_EQ(endings("<|return|>"), Json::array({2}));
}

TEST_F(Gguf, TakesOneValueForEachLayerIfAllAreEqual) {
  EXPECT_EQ(config_with({{"llama.attention.head_count_kv", {1, 1}}})["num_key_value_heads"], 1);
  expect_refusal(with_keys({{"llama.attention.head_count_kv", {1, 2}}}),
                 "different values of llama.attention.head_count_kv");
}

TEST_F(Gguf, RefusesWhatItDoesNotSupportByName) {
  const auto with_type = [](uint32_t type) {
    return [type](GgufFile& file) { file.tensors["blk.0.ffn_up.weight"].type = type; };
  };
  expect_refusal(with_type(11), "stores tensor blk.0.ffn_up.weight as Q3_K");
  expect_refusal(with_type(99), "as type 99");
  expect_refusal([](GgufFile& file) { file.version = 1; }, "has GGUF version 1");
  expect_refusal([](GgufFile& file) { file.version = 3 << 24; }, "is big-endian");
  expect_refusal([](GgufFile& file) { file.tensors["cls.output.weight"] = file.tensors["output_norm.weight"]; },
                 "holds the tensor cls.output.weight");
  expect_refusal(with_keys({{"general.architecture", "mamba"}}), R"(general.architecture is "mamba")");
  expect_refusal(with_keys({{"prism.hadamard.version", 1}}), "weights without transforms");
  expect_refusal(with_keys({{"llama.expert_count", 8}}), "llama.expert_used_count is missing");
  expect_refusal(with_keys({{"general.type", "adapter"}}), R"(general.type is "adapter")");
  expect_refusal(with_keys({{"llama.rope.scaling.type", "longrope"}}), R"(llama.rope.scaling.type is "longrope")");
  for (const std::string key : {"rope.dimension_count", "attention.value_length", "pooling_type",
                                "attention.sliding_window", "rope.scaling.attn_factor"}) {
    expect_refusal(with_keys({{"llama." + key, 8}}), key + " is 8");
  }
}

TEST_F(Gguf, RefusesADamagedHeader) {
  expect_refusal(folder.write("model.gguf", "<html>Not found</html>"), "is not a GGUF file");
  expect_refusal(with_keys({{"general.alignment", 24}}), "general.alignment is no power of two");
  expect_refusal(with_keys({{"llama.block_count", "1"}}), "llama.block_count is text");
  expect_refusal(with_keys({{"llama.block_count", -1}}), "llama.block_count is -1");
  expect_refusal(with_keys({{"llama.attention.head_count", 0}}), "llama.attention.head_count is 0");
  expect_refusal(with_keys({{"general.architecture", "\xFF"}}), "is not UTF-8");
  expect_refusal(with_keys({{"nested", Json::array({Json::array({1})})}}), "nested is an array of arrays");
  expect_refusal(with_keys({{"line\nbreak", 1}}), "control characters");
  expect_refusal([](GgufFile& file) { file.keys.erase("llama.context_length"); }, "llama.context_length is missing");
  expect_refusal(with_keys({{"tokenizer.ggml.tokens", {"a", "b"}}}), "has 2 tokens, and token_embd.weight has 8 rows");

  const std::string whole = GgufFile::tiny_llama().bytes();
  const auto with_huge_number_at = [&](size_t offset) {
    return folder.write("model.gguf", std::string(whole).replace(offset, 8, 8, '\x7F'));
  };
  expect_refusal(with_huge_number_at(8), "tensors, and the limit is 65536");
  expect_refusal(with_huge_number_at(16), "keys, and the limit is 65536");
  expect_refusal(with_huge_number_at(24), "bytes for a name");
  expect_refusal(with_huge_number_at(whole.find("llama") - 8), "its header is longer than the limit");
  for (size_t size = 0; size < whole.size(); size += size < 900 ? 7 : 997) {
    expect_refusal(folder.write("model.gguf", whole.substr(0, size)), "is incomplete");
  }
}

TEST_F(Gguf, RefusesDamagedTensors) {
  const auto in_keys = [](const std::function<void(GgufFile::Tensor&)>& edit) {
    return [edit](GgufFile& file) { edit(file.tensors["blk.0.attn_k.weight"]); };
  };
  expect_refusal(in_keys([](auto& keys) { keys.shape = {32, 24}; }), "not whole Q8_0 blocks of 32");
  expect_refusal(in_keys([](auto& keys) { keys.shape = {24, 32}; }), "not whole heads of 16");
  expect_refusal(in_keys([](auto& keys) { keys.shape = {0, 32}; }), "has a dimension of 0");
  expect_refusal(in_keys([](auto& keys) { keys.shape = {1 << 30, 1 << 30, 32}; }), "has a dimension of");
  expect_refusal(in_keys([](auto& keys) { keys.shape = {32}; }), "neither a matrix nor a vector of plain numbers");
  expect_refusal(in_keys([](auto& keys) { keys.offset = 16; }), "is not aligned");
  expect_refusal(in_keys([](auto& keys) { keys.offset = 32; }), "overlaps");
  expect_refusal(in_keys([](auto& keys) { keys.offset = -32; }), "lies outside the file");
  expect_refusal(in_keys([](auto& keys) { keys.data[34 * 5 + 1] = '\x7C'; }),
                 "attn_k.weight has a scale that is not finite");
  expect_refusal([](GgufFile& file) { file.tensors["rope_freqs.weight"] = {{8}, 0, std::string(32, '\0')}; },
                 "RoPE divisors must be 8 positive numbers");
}

TEST_F(Gguf, RefusesASplitSetThatIsNotWhole) {
  const fs::path first = copy_split_set(1);
  fs::remove(copy_split_set(3));
  expect_refusal(first, "qwen2-00003-of-00003.gguf: No such file");

  const fs::path second = copy_split_set(2);
  fs::copy(second, copy_split_set(3), fs::copy_options::overwrite_existing);
  expect_refusal(first, "it repeats tensor");

  GgufFile stranger;
  stranger.keys = {{"split.no", 2}, {"split.count", 3}};
  folder.write(copy_split_set(3).filename().native(), stranger.bytes());
  expect_refusal(first, "belongs to a set of 39 tensors");

  fs::rename(copy_split_set(1), folder.path() / "renamed.gguf");
  expect_refusal(folder.path() / "renamed.gguf", "its name must end in -00001-of-00003.gguf");
}

TEST_F(Gguf, IsFoundByAnyOfItsFilesOrByItsFolder) {
  const fs::path first = copy_split_set(1);
  folder.write("mmproj-F16.gguf", "");
  folder.write("config.json", "{}");
  for (const fs::path& name : {first, copy_split_set(3), folder.path()}) {
    EXPECT_EQ(locate_model(name, ModelParts::Everything), first);
  }
  const TempFolder elsewhere;
  fs::create_symlink(first, elsewhere.path() / "link.gguf");
  EXPECT_TRUE(fs::equivalent(locate_model(elsewhere.path() / "link.gguf", ModelParts::Everything), first));
  expect_refusal(locate_model(elsewhere.path(), ModelParts::Everything), "outside the model's folder");

  folder.write("other.gguf", "");
  EXPECT_THAT([&] { locate_model(folder.path(), ModelParts::Config); },
              FailsWith(ErrorKind::BadInput, "Name the file of one: other.gguf, qwen2-00001-of-00003.gguf."));
  folder.write("model.safetensors", "");
  EXPECT_EQ(locate_model(folder.path(), ModelParts::Config), folder.path());
}

TEST_F(Gguf, HashesAlikeUnderAnyName) {
  const ScopedVariable cache("XDG_CACHE_HOME", folder.path());
  const fs::path file = write([](GgufFile&) {});
  EXPECT_EQ(hash_weights(file, {}), hash_weights(folder.write("copy.gguf", read_file(file)), {}));
  EXPECT_NE(hash_weights(file, {}), hash_weights(fixture("gguf/llama.gguf"), {}));
  EXPECT_EQ(hash_weights(copy_split_set(1), {}).size(), 3);
}

TEST(GgufTags, ChooseByTheEndOfAName) {
  const std::vector<std::string> models = gguf::models_among(
      {"README.md", "M-Q4_K_M.gguf", "M-Q4_K_S.gguf", "M-IQ4_XS.gguf", "M-BF16.gguf", "m.f16.gguf", "mmproj-M-F16.gguf",
       "M-Q4_0.gguf", "M-Q4_0_4_8.gguf", "M-Q6_K-imat.gguf", "M-Q6_K_L.gguf", "M-Q5_K_M.gguf", "M-UD-Q5_K_M.gguf",
       "Q8_0/M-00002-of-00002.gguf", "Q8_0/M-00001-of-00002.gguf"});
  const auto tagged = [&](const char* tag) { return gguf::models_tagged(models, tag); };
  EXPECT_THAT(tagged("q4_k_m"), ElementsAre("M-Q4_K_M.gguf"));
  EXPECT_THAT(tagged("F16"), ElementsAre("m.f16.gguf"));
  EXPECT_THAT(tagged("Q4_0"), ElementsAre("M-Q4_0.gguf"));
  EXPECT_THAT(tagged("Q6_K"), ElementsAre("M-Q6_K-imat.gguf"));
  EXPECT_THAT(tagged("Q8_0"), ElementsAre("Q8_0/M-00001-of-00002.gguf"));
  EXPECT_THAT(tagged("Q5_K_M"), ElementsAre("M-Q5_K_M.gguf", "M-UD-Q5_K_M.gguf"));
  EXPECT_THAT(tagged("M-Q5_K_M"), ElementsAre("M-Q5_K_M.gguf"));
  EXPECT_THAT(tagged("Q4_K"), IsEmpty());
  EXPECT_THAT(tagged("Q4_XS"), IsEmpty());
  for (const std::string& model : models) EXPECT_THAT(tagged(model.c_str()), ElementsAre(model));
}

}  // namespace
}  // namespace lockstep::test
