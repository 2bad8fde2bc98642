#include <fstream>

#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/os/files.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using test::FailsWith;

constexpr int kPadding = 3;

std::string written_by_torch(const std::string& name) { return read_file(test::fixture("torch/" + name)); }

Range all_columns(const StoredTensor& tensor) {
  return {0, tensor.shape.empty() ? 1 : static_cast<int>(tensor.shape.back())};
}

Range all_rows(const StoredTensor& tensor) {
  return {0, tensor.shape.size() < 2 ? 1 : static_cast<int>(tensor.shape.front())};
}

/// With padding after each row, which must stay as it is.
std::string read_block(const Checkpoint& checkpoint, const std::string& name, Range rows, Range columns, DType type) {
  const int64_t stride = columns.size() + kPadding;
  std::string bytes(rows.size() * stride * size_of(type), 'x');
  checkpoint.read(*checkpoint.find(name), rows, columns, type, bytes.data(), stride);
  return bytes;
}

/// Every tensor whole and in part, in two types, at the cost of the same bytes from disk.
void expect_same_weights(const Checkpoint& actual, const Checkpoint& expected) {
  const auto later_part = [](Range whole) { return Range{whole.end / 3, whole.end}; };
  for (const StoredTensor& tensor : expected.tensors()) {
    const std::string& name = tensor.name;
    ASSERT_NE(actual.find(name), nullptr) << name;
    ASSERT_EQ(actual.find(name)->shape, tensor.shape) << name;
    EXPECT_EQ(actual.find(name)->type, tensor.type) << name;
    for (const Range rows : {all_rows(tensor), later_part(all_rows(tensor))}) {
      for (const Range columns : {all_columns(tensor), later_part(all_columns(tensor))}) {
        for (const DType type : {DType::Float32, DType::Float16}) {
          EXPECT_TRUE(read_block(actual, name, rows, columns, type) == read_block(expected, name, rows, columns, type))
              << name << " from row " << rows.begin << ", column " << columns.begin;
        }
      }
    }
  }
  EXPECT_EQ(actual.bytes_read(), expected.bytes_read());
}

class TorchFile : public testing::Test {
 protected:
  void write(const std::string& content) const { std::ofstream(folder.path() / "pytorch_model.bin") << content; }

  void expect_refusal(const std::string& content, const std::string& message) const {
    write(content);
    EXPECT_THAT([&] { Checkpoint{folder.path()}; }, FailsWith(ErrorKind::BadInput, message));
  }

  /// A legacy file with this state, and no storages.
  static std::string legacy_with(const std::string& opcodes) {
    return written_by_torch("views-legacy.bin").substr(0, 15) + "N.N." + opcodes + ".].";
  }

  test::TempFolder folder;
};

TEST_F(TorchFile, GivesTheBytesOfSafetensorsInEachFormat) {
  for (const char* format : {"torch/gpt2-zipped", "torch/gpt2-legacy"}) {
    SCOPED_TRACE(format);
    expect_same_weights(Checkpoint(test::fixture(format)), Checkpoint(test::fixture("gpt2")));
  }
}

TEST_F(TorchFile, ReadsViewsOfASharedStorage) {
  const test::TempFolder reference;
  reference.write("model.safetensors", written_by_torch("views.safetensors"));
  for (const char* name : {"views-zipped.bin", "views-legacy.bin", "views-protocol4.bin", "views-zip64.bin"}) {
    SCOPED_TRACE(name);
    write(written_by_torch(name));
    const Checkpoint checkpoint(folder.path());
    expect_same_weights(checkpoint, Checkpoint(reference.path()));
    EXPECT_EQ(checkpoint.find("later rows")->offset, checkpoint.find("whole")->offset + 60);
    EXPECT_EQ(checkpoint.find("mask")->type_name, "bool");
    EXPECT_EQ(checkpoint.find("note"), nullptr);
    const auto read_gaps = [&] { read_block(checkpoint, "gaps", {0, 1}, {0, 2}, DType::Float32); };
    EXPECT_THAT(read_gaps, FailsWith(ErrorKind::BadInput, "tensor gaps with gaps in its rows and columns"));
  }
}

TEST_F(TorchFile, SafetensorsWin) {
  write(written_by_torch("code-zipped.bin"));
  const fs::path newer = folder.write("model.safetensors", written_by_torch("views.safetensors"));
  EXPECT_EQ(Checkpoint(folder.path()).find("whole")->file, newer);
}

TEST_F(TorchFile, RefusesPickledCodeByName) {
  expect_refusal(written_by_torch("code-zipped.bin"), "needs the Python object posix.getcwd");
  expect_refusal(written_by_torch("code-legacy.bin"), "needs the Python object posix.getcwd");
  expect_refusal(legacy_with("\x8C\x05posix\x8C\x06getcwd\x93)R"), "needs the Python object posix.getcwd");
}

TEST_F(TorchFile, NamesWhatIsWrongWithAFile) {
  const auto changed = [](const char* name, const std::string& from, const std::string& to) {
    std::string bytes = written_by_torch(name);
    return bytes.replace(bytes.find(from), from.size(), to);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"version https://git-lfs.github.com/spec/v1\n", "pytorch_model.bin is a Git LFS pointer"},
      {"<!DOCTYPE html>", "not a PyTorch file"},
      {"\x80\x02}.", "a pickle that torch.save did not write"},
      {written_by_torch("list.bin"), "does not hold a dictionary of tensors"},
      {written_by_torch("negated.bin"), "tensor weight as a negated view"},
      {written_by_torch("compressed.bin"), "data.pkl compressed"},
      {written_by_torch("views-legacy.bin") + "x", "follow its last tensor"},
      {changed("views-zipped.bin", "little", "bigbig"), "not little-endian"},
      {changed("views-zipped.bin", "K(K\x05\x86", "K)K\x05\x86"), "tensor whole reaches beyond its storage"},
      {changed("views-zipped.bin", "K\xC8t", "K\xC9t"), "a storage of 800 bytes and needs 804"},
      {changed("views-legacy.bin", "K\xC8N", "K\xC9N"), "does not have the size that its tensors expect"},
      {legacy_with("h\x07"), "a reference to nothing"},
      {legacy_with("N(\x85"), "too few values"},
      {legacy_with("I1\n"), "unexpected opcode 0x49"},
  };
  for (const auto& [content, message] : cases) expect_refusal(content, message);
}

TEST_F(TorchFile, BoundsDepthAndSize) {
  expect_refusal(legacy_with("N" + std::string(300'000, '\x85')), "does not hold a dictionary");
  expect_refusal(legacy_with("}q\0U\1ah\0s"s), "holds no float32");  // It holds itself.
  expect_refusal(legacy_with(std::string(2'000'001, '(')), "longer than any list of tensors");
  expect_refusal(legacy_with("X\xFF\xFF\xFF\xFF"), "longer than any list of tensors");
}

TEST_F(TorchFile, EveryShorterFileIsIncomplete) {
  for (const char* name : {"views-zipped.bin", "views-legacy.bin"}) {
    write(written_by_torch(name));
    const fs::path file = folder.path() / "pytorch_model.bin";
    for (auto size = fs::file_size(file); size-- > 0;) {
      fs::resize_file(file, size);
      ASSERT_THAT([&] { Checkpoint{folder.path()}; }, FailsWith(ErrorKind::BadInput, "pytorch_model.bin is incomplete"))
          << name << " at " << size;
    }
  }
}

TEST_F(TorchFile, AnyChangedByteReadsWithinTheFileOrIsBadInput) {
  const auto read_last_elements = [&] {
    const Checkpoint checkpoint(folder.path());
    for (const StoredTensor& tensor : checkpoint.tensors()) {
      const int rows = all_rows(tensor).end;
      const int columns = all_columns(tensor).end;
      if (!tensor.type || tensor.name == "gaps" || tensor.shape.size() > 2 || rows <= 0 || columns <= 0) continue;
      read_block(checkpoint, tensor.name, {rows - 1, rows}, {columns - 1, columns}, DType::Float32);
    }
  };
  for (const char* name : {"views-zip64.bin", "views-legacy.bin"}) {
    const std::string good = written_by_torch(name);
    write(good);
    std::fstream file(folder.path() / "pytorch_model.bin");
    size_t refused = 0;
    for (int at = 0; at < std::ssize(good); ++at) {
      for (const int flipped_bits : {0x01, 0xFF}) {
        file.seekp(at).put(static_cast<char>(good[at] ^ flipped_bits)).flush();
        try {
          read_last_elements();
        } catch (const Error& error) {
          ASSERT_EQ(error.kind(), ErrorKind::BadInput) << error.what();
          ASSERT_THAT(error.what(), testing::Not(testing::HasSubstr("became shorter"))) << name << " at " << at;
          ++refused;
        }
      }
      file.seekp(at).put(good[at]);
    }
    EXPECT_GT(refused, good.size() / 2) << name;
  }
}

}  // namespace
}  // namespace lockstep
