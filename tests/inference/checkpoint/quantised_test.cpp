#include <cstring>
#include <limits>
#include <map>

#include <nlohmann/json.hpp>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/checkpoint/quantised/settings.h"
#include "engine/inference/hub/content_hashes.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/families.h"
#include "tests/support/files.h"
#include "tests/support/quantised_fixtures.h"

namespace lockstep {
namespace {

using test::FailsWith;

/// The weights of these rows, with their row scales.
std::vector<float> dequantised(const StoredTensor& matrix, Range rows) {
  const QuantisedRows read = matrix.quantised->read(rows);
  EXPECT_EQ(read.format, matrix.quantised->format());
  std::vector<float> weights(read.codes.size());
  for (int row = 0; row < read.rows; ++row) {
    const std::span out = std::span(weights).subspan(static_cast<size_t>(row) * read.inputs, read.inputs);
    read.dequantise(row, out);
    for (float& weight : out) weight *= read.format.has_row_scales ? read.row_scales[row] : 1;
  }
  return weights;
}

std::vector<float> dequantised(const StoredTensor& matrix) {
  return dequantised(matrix, {0, static_cast<int>(matrix.shape.at(0))});
}

/// A fixture whose tensors, as they are stored, and config a test may change.
class StoredModel {
 public:
  struct Tensor {
    std::string type;
    std::vector<int64_t> shape;
    std::string bytes;

    template <typename Number>
    void set(size_t index, Number value) {
      std::memcpy(&bytes.at(index * sizeof value), &value, sizeof value);
    }
  };

  explicit StoredModel(const std::string& name) {
    const std::filesystem::path source = test::fixture("quantised/" + name);
    std::filesystem::copy(source, folder_.path());
    config = read_json_file(source / "config.json");
    const BinaryFile file(source / "model.safetensors");
    const auto header_bytes = file.read_number<int64_t>(0);
    const Json header = Json::parse(file.read({8, header_bytes}));
    for (const auto& [key, entry] : header.items()) {
      const std::array<int64_t, 2> offsets = entry["data_offsets"];
      tensors[key] = {entry["dtype"], entry["shape"],
                      file.read({8 + header_bytes + offsets[0], offsets[1] - offsets[0]})};
    }
  }

  /// A part of the first layer's down_proj.
  Tensor& part(const std::string& ending) { return tensors[kModule + ending]; }
  void remove(const std::string& ending) { ASSERT_EQ(tensors.erase(kModule + ending), 1); }
  Json& settings() { return config["quantization_config"]; }

  /// Tensors whose names have `apart` go into a second shard.
  const std::filesystem::path& save(std::string_view apart = "none") const {
    std::filesystem::remove(folder_.path() / "model.safetensors");
    Json index;
    for (const std::string shard : {"1.safetensors", "2.safetensors"}) {
      Json header = Json::object();
      std::string data;
      for (const auto& [name, tensor] : tensors) {
        if ((name.find(apart) != std::string::npos) != shard.starts_with('2')) continue;
        header[name] = {{"dtype", tensor.type},
                        {"shape", tensor.shape},
                        {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
        data += tensor.bytes;
        index["weight_map"][name] = shard;
      }
      folder_.write(shard, test::safetensors(header.dump(), data));
    }
    folder_.write("model.safetensors.index.json", index.dump());
    folder_.write("config.json", config.dump());
    return folder_.path();
  }

  std::vector<float> read_matrix() const {
    return dequantised(*Checkpoint(save()).find(kModule + std::string(".weight")));
  }

  static constexpr const char* kModule = "model.layers.0.mlp.down_proj";
  Json config;
  std::map<std::string, Tensor> tensors;

 private:
  test::TempFolder folder_;
};

class QuantisedFixture : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(Each, QuantisedFixture, testing::ValuesIn(test::kQuantisedFixtures), test::FamilyName());

TEST_P(QuantisedFixture, ListsEachMatrixOnceAndReadsTheSameInAnySlice) {
  const Checkpoint checkpoint(test::fixture(GetParam()));
  int matrices = 0;
  for (const StoredTensor& tensor : checkpoint.tensors()) {
    SCOPED_TRACE(tensor.name);
    EXPECT_THAT(tensor.name, testing::MatchesRegex(R"(.*\.(weight|bias|sinks|A_log|dt_bias))"));
    ASSERT_NE(tensor.type.has_value(), tensor.quantised != nullptr);
    if (!tensor.quantised) continue;
    ++matrices;
    const int outputs = static_cast<int>(tensor.shape[0]);
    std::vector<float> joined;
    for (int first = 0, count = 0; first < outputs; first += count, count += 3) {
      std::ranges::copy(dequantised(tensor, {first, std::min(first + count, outputs)}), std::back_inserter(joined));
    }
    EXPECT_EQ(std::ssize(joined), outputs * tensor.shape[1]);
    EXPECT_TRUE(joined == dequantised(tensor));
  }
  EXPECT_GE(matrices, 9);
}

TEST_P(QuantisedFixture, ReadsOnlyTheRowsThatAreAskedFor) {
  const Checkpoint checkpoint(test::fixture(GetParam()));
  const StoredTensor* dense = checkpoint.find("model.layers.0.mlp.down_proj.weight");
  const StoredTensor& matrix = dense ? *dense : *checkpoint.find("model.layers.0.mlp.experts.1.down_proj.weight");
  dequantised(matrix, {0, 1});  // The first read checks g_idx too.
  const int64_t before = checkpoint.bytes_read();
  dequantised(matrix, {8, 16});
  const int64_t code_bytes = matrix.shape[1] * bits_of(matrix.quantised->format().code);
  EXPECT_THAT(checkpoint.bytes_read() - before,
              testing::AllOf(testing::Ge(code_bytes), testing::Le(code_bytes * 5 / 4)));
}

TEST(Quantised, EachMatrixHasTheLeanestLayoutThatHoldsIt) {
  using enum Code;
  constexpr GroupScale kFloat = GroupScale::Float;
  const std::vector<std::tuple<std::string, std::string, QuantFormat>> cases = {
      {"compressed-packed", "0.mlp.up_proj", {Int4, kFloat, 32}},
      {"compressed-packed", "1.mlp.up_proj", {Int4, kFloat, 32, true}},
      {"compressed-packed", "0.self_attn.o_proj", {Int4, kFloat, 32}},
      {"compressed-packed", "0.mlp.down_proj", {Int4, kFloat, 128}},
      {"compressed-packed", "2.mlp.down_proj", {.code = Int8, .has_row_scales = true}},
      {"compressed-bytes", "2.self_attn.q_proj", {Int8, kFloat, 128, true}},
      {"compressed-nvfp4", "0.mlp.up_proj", {E2M1, GroupScale::E4M3, 16, false, true}},
      {"gptq", "0.mlp.down_proj", {Int4, kFloat, 128}},
      {"gptq", "2.mlp.down_proj", {Int8, kFloat, 32}},
      {"gptq-v2", "0.mlp.down_proj", {Int4, kFloat, 64, true}},
      {"gptq-v2", "2.mlp.down_proj", {Int4, kFloat, 128, true}},
      {"fp8-block", "0.mlp.up_proj", {E4M3, kFloat, 128}},
      {"modelopt", "0.self_attn.q_proj", {.code = E4M3, .has_row_scales = true}},
      {"mxfp4", "0.mlp.up_proj", {E2M1, GroupScale::E8M0, 32}}};
  for (const auto& [fixture, module, format] : cases) {
    const Checkpoint checkpoint(test::fixture("quantised/" + fixture));
    EXPECT_EQ(checkpoint.find("model.layers." + module + ".weight")->quantised->format(), format) << fixture << module;
  }
}

TEST(Quantised, TheTypeIsThatOfTheOtherWeights) {
  EXPECT_EQ(Checkpoint(test::fixture("quantised/awq")).main_type(), DType::Float16);
  EXPECT_EQ(Checkpoint(test::fixture("quantised/fp8-block")).main_type(), DType::BFloat16);
}

TEST(Quantised, PartsMayLieInDifferentShardsWhichAreAllHashed) {
  const StoredModel model("awq");
  const std::vector<float> expected = model.read_matrix();
  const std::filesystem::path& folder = model.save(".scales");
  EXPECT_EQ(dequantised(*Checkpoint(folder).find("model.layers.0.mlp.down_proj.weight")), expected);
  EXPECT_THAT(list_weight_files(folder), testing::ElementsAre(folder / "1.safetensors", folder / "2.safetensors"));
}

TEST(Quantised, OlderWritersLeftZeroPointsInBytes) {
  StoredModel model("compressed-packed");
  const std::vector<float> expected = model.read_matrix();
  model.part(".weight_zero_point") = {"I8", {64, 1}, std::string(64, 0)};
  EXPECT_EQ(model.read_matrix(), expected);
}

TEST(Quantised, DamagedOrInconsistentMatricesAreRefusedByName) {
  using Model = StoredModel;
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<std::tuple<std::string, std::function<void(Model&)>, std::string>> cases = {
      // Missing and surplus parts
      {"awq", [](Model& m) { m.remove(".scales"); }, "lacks the tensor model.layers.0.mlp.down_proj.scales"},
      {"awq", [](Model& m) { m.remove(".qzeros"); }, "lacks the zero points that config.json calls for"},
      {"awq", [](Model& m) { m.remove(".qweight"); }, "down_proj.qzeros is part of a quantised matrix, but"},
      {"gptq", [](Model& m) { m.remove(".qzeros"); }, "lacks the tensor model.layers.0.mlp.down_proj.qzeros"},
      {"compressed-packed", [](Model& m) { m.remove(".weight_shape"); }, "down_proj.weight_shape, which is part"},
      {"fp8-block", [](Model& m) { m.remove(".weight_scale_inv"); }, "down_proj.weight_scale, which is part"},
      {"modelopt", [](Model& m) { m.remove(".weight_scale_2"); }, "down_proj.weight_scale_2, which is part"},
      {"mxfp4", [](Model& m) { m.remove("_scales"); }, "down_proj_scales, which is part"},
      {"awq", [](Model& m) { m.part(".weight") = m.part(".scales"); }, "holds one matrix twice"},
      // Types and shapes
      {"awq", [](Model& m) { m.part(".qweight").type = "F32"; }, "qweight is of type F32, where Lockstep reads I32"},
      {"fp8-block", [](Model& m) { m.part(".weight").type = "F8_E5M2"; }, "is of type F8_E5M2"},
      {"awq", [](Model& m) { m.part(".scales").shape = {64, 5}; }, "scales has the shape [64, 5], but the rest"},
      {"awq", [](Model& m) { m.part(".qzeros").shape = {8, 5}; }, "calls for [5, 8]"},
      {"awq", [](Model& m) { m.part(".qweight").shape = {2, 80, 8}; }, "and not 2 dimensions"},
      {"awq", [](Model& m) { m.part(".qweight") = {"I32", {0, 8}, ""}; }, "[0, 8], which no matrix has"},
      {"gptq", [](Model& m) { m.part(".g_idx").shape = {80, 2}; }, "calls for [160, 1]"},
      {"mxfp4", [](Model& m) { m.part("_scales").shape = {5, 32}; }, "calls for [32, 5]"},
      {"compressed-packed", [](Model& m) { m.part(".weight_shape").set<int64_t>(1, 130); }, "calls for [64, 17]"},
      {"compressed-packed", [](Model& m) { m.part(".weight_shape").set<int64_t>(1, -1); }, "not hold the shape"},
      // Against the settings
      {"awq", [](Model& m) { m.settings()["group_size"] = 64; }, "64 by 160 4-bit integers fits no scheme"},
      {"awq", [](Model& m) { m.settings()["quant_method"] = "fp8"; },
       "is of GPTQ or AWQ, but config.json names neither"},
      {"mxfp4", [](Model& m) { m.settings()["quant_method"] = "fp8"; }, "4-bit floats fits no scheme"},
      {"gptq-v2", [](Model& m) { m.settings()["dynamic"]["+:x"]["group_size"] = 160; }, "fits several of the schemes"},
      {"gptq-v2", [](Model& m) { m.settings()["sym"] = true; }, "qzeros holds zero points off the centre"},
      // Act-order
      {"gptq", [](Model& m) { m.part(".g_idx").set<int32_t>(159, 0); }, "g_idx reorders the inputs (act-order)"},
      {"compressed-packed", [](Model& m) { m.part(".weight_g_idx") = {"I32", {1}, "0000"}; }, "(act-order)"},
      // Values
      {"fp8-block", [](Model& m) { m.part(".weight").bytes.back() = '\xFF'; }, "down_proj.weight holds NaN"},
      {"fp8-block", [=](Model& m) { m.part(".weight_scale_inv").set(1, kInfinity); }, "scale that is not finite"},
      {"awq", [](Model& m) { m.part(".scales").set<uint16_t>(70, 0x7E00); }, "scale that is not finite"},
      {"modelopt", [](Model& m) { m.part(".weight_scale").bytes.back() = '\x7F'; }, "scale that is NaN"},
      {"modelopt", [=](Model& m) { m.part(".weight_scale_2").set(0, kInfinity); }, "scale that is not finite"},
      {"compressed-nvfp4", [](Model& m) { m.part(".weight_global_scale").set(0, 0.0F); }, "too small to divide by"},
      {"mxfp4", [](Model& m) { m.part("_scales").bytes.back() = '\xFF'; }, "scale that is NaN"}};
  for (const auto& [fixture, change, message] : cases) {
    StoredModel model(fixture);
    change(model);
    EXPECT_THAT([&] { model.read_matrix(); }, FailsWith(ErrorKind::BadInput, message));
  }
}

QuantSettings settings_of(const std::string& keys, const std::string& file = "config.json") {
  const test::TempFolder folder;
  folder.write("config.json", "{}");
  folder.write(file, file == "config.json" ? R"({"quantization_config": {)" + keys + "}}" : "{" + keys + "}");
  return read_quant_settings(folder.path()).value();
}

std::string with_weights(const std::string& keys) {
  return R"("quant_method": "compressed-tensors", "config_groups": {"a": {"weights": {)" + keys + "}}}";
}

TEST(QuantSettings, AreReadAsEachWriterSpellsThem) {
  using testing::ElementsAre;
  const QuantSettings awq =
      settings_of(R"("zero_point": true, "q_group_size": 64, "w_bit": 4, "version": "GEMM")", "quant_config.json");
  EXPECT_EQ(awq.qweight, QweightLayout::Awq);
  EXPECT_THAT(awq.schemes, ElementsAre(QuantScheme{Code::Int4, 64, 1, false}));
  EXPECT_THAT(settings_of(R"("bits": 8, "group_size": -1, "desc_act": true)", "quantize_config.json").schemes,
              ElementsAre(QuantScheme{Code::Int8}));
  EXPECT_THAT(settings_of(R"("quant_method": "gptq", "bits": 4, "desc_act": true, "static_groups": true)").schemes,
              ElementsAre(QuantScheme{Code::Int4, 128}));
  EXPECT_THAT(settings_of(with_weights(R"("num_bits": 4, "group_size": 128, "actorder": "static")")).schemes,
              ElementsAre(QuantScheme{Code::Int4, 128}));
  EXPECT_THAT(settings_of(R"("quant_algo": "NVFP4")").schemes, testing::Contains(QuantScheme{Code::E2M1, 16}));

  const auto auto_round = [](const std::string& keys) {
    return settings_of(R"("quant_method": "auto-round", "bits": 4, )" + keys).qweight;
  };
  EXPECT_EQ(auto_round(R"("backend": "auto")"), QweightLayout::Gptq);
  EXPECT_EQ(auto_round(R"("backend": "auto_round:awq")"), QweightLayout::Awq);
  EXPECT_EQ(auto_round(R"("packing_format": "auto_round:auto_awq")"), QweightLayout::Awq);
  EXPECT_EQ(auto_round(R"("packing_format": "auto_round:gptqmodel")"), QweightLayout::GptqV2);
  EXPECT_EQ(auto_round(R"("backend": "auto_round:gptq:exllamav2")"), QweightLayout::Gptq);
  EXPECT_EQ(read_quant_settings(test::fixture("llama")), std::nullopt);
}

TEST(QuantSettings, SparsityThatIsStoredDenseChangesNothing) {
  const std::string dense = R"("sparsity_config": {"format": "dense", "global_sparsity": 1.2})";
  const std::string int8 = with_weights(R"("num_bits": 8, "strategy": "channel")");
  EXPECT_EQ(settings_of(dense + ", " + int8).schemes, settings_of(int8).schemes);

  const test::TempFolder folder;
  folder.write("config.json", R"({"compression_config": {)" + dense + "}}");
  EXPECT_EQ(read_quant_settings(folder.path()), std::nullopt);
  folder.write("config.json", R"({"compression_config": {)" + dense + ", " + int8 + "}}");
  EXPECT_EQ(read_quant_settings(folder.path()).value().schemes, settings_of(int8).schemes);
}

TEST(QuantSettings, WhatCannotRunIsRefusedByName) {
  const std::string gptq = R"("quant_method": "gptq", "bits": 4, )";
  const std::string compressed = R"("quant_method": "compressed-tensors", )";
  std::string many_groups;
  for (int group = 1; group < 99; ++group)
    many_groups += fmt::format(R"("{}": {{"group_size": {}}}, )", group, 32 * group);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("bits": 4)", R"(lacks "quant_method")"},
      {R"("quant_method": "bitsandbytes")", R"("quant_method": "bitsandbytes", which Lockstep does not support)"},
      {R"("load_in_8bit": true)", "quantised with bitsandbytes"},
      {R"("quant_method": "exl2")", "exl2"},
      {R"("quant_method": "hqq")", "hqq"},
      {R"("quant_method": "gptq", "bits": 3)", R"("bits": 3)"},
      {gptq + R"("group_size": 16)", R"("group_size": 16)"},
      {gptq + R"("desc_act": true)", "act-order"},
      {gptq + R"("checkpoint_format": "marlin")", "marlin"},
      {gptq + R"("dynamic": {"+:x": {"bits": 2}})", R"("dynamic"'s "+:x" has "bits": 2)"},
      {gptq + R"("dynamic": {"+:x": 4})", "an object of objects"},
      {gptq + R"("dynamic": {)" + many_groups + R"("-:x": {}})", "more than 64 ways"},
      {R"("quant_method": "awq", "bits": 4, "version": "gemv")", "gemv"},
      {R"("quant_method": "awq", "bits": 8)", R"("bits": 8)"},
      {R"("quant_method": "auto-round", "bits": 4, "data_type": "mx_fp")", "mx_fp"},
      {R"("quant_method": "auto-round", "bits": 4, "packing_format": "mlx")", "mlx"},
      {R"("quant_method": "fp8", "weight_block_size": [128, 100])", "weight_block_size"},
      {R"("quant_method": "fp8", "fmt": "e5m2")", "e5m2"},
      {R"("quant_method": "modelopt", "quant_algo": "NVFP4_AWQ")", "NVFP4_AWQ"},
      {R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"a": {"quant_algo": "INT8_SQ"}})", "INT8_SQ"},
      {compressed + R"("format": "marlin-24")", "marlin-24"},
      {compressed + R"("transform_config": {"config_groups": {"R1": {}}})", "transform_config"},
      {compressed + R"("sparsity_config": {"format": "sparse-24-bitmask"})", "sparsity_config"},
      {with_weights(R"("num_bits": 4, "group_size": 128, "actorder": "group")"), "act-order"},
      {with_weights(R"("num_bits": 6)"), R"("num_bits": 6)"},
      {with_weights(R"("num_bits": 6, "type": "float")"), R"("num_bits": 6)"},
      {with_weights(R"("num_bits": 4, "type": "float", "group_size": 64)"), R"("group_size": 64)"},
      {with_weights(R"("strategy": "attn_head")"), "attn_head"}};
  for (const auto& [keys, message] : cases) {
    EXPECT_THAT([given = keys] { settings_of(given); }, FailsWith(ErrorKind::BadInput, message));
  }
  const test::TempFolder mlx;
  mlx.write("config.json", R"({"quantization": {"group_size": 64, "bits": 4}})");
  EXPECT_THAT([&] { read_quant_settings(mlx.path()); }, FailsWith(ErrorKind::BadInput, "quantised with MLX"));
}

}  // namespace
}  // namespace lockstep
