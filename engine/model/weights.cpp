#include "engine/model/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "engine/backend/random_weight.h"
#include "engine/checkpoint/checkpoint.h"

namespace lockstep {
namespace {

constexpr int64_t kBlockBytes = int64_t{8} << 20;
constexpr unsigned kMaxReaders = 8;

/// The unit of loading: some outputs of one piece.
struct Block {
  const LocalTensor* tensor;
  const TensorPiece* piece;
  Range outputs;  // of the stored tensor
  MatrixView target;

  int64_t bytes() const {
    return tensor->is_vector() ? int64_t{outputs.size()} * size_of(target.type) : target.rows * target.stride_bytes();
  }
};

void cut_into_blocks(const LocalTensor& tensor, MatrixView whole, std::vector<Block>& blocks) {
  for (const TensorPiece& piece : tensor.pieces) {
    const int per_block =
        tensor.is_vector() ? tensor.outputs : static_cast<int>(ceil_div(kBlockBytes, whole.stride_bytes()));
    for (int done = 0; done < piece.outputs.size(); done += per_block) {
      const Range part{done, std::min(done + per_block, piece.outputs.size())};
      MatrixView target = whole;
      if (tensor.is_vector()) {
        target.data = static_cast<float*>(whole.data) + piece.local_begin;
      } else {
        target = whole.sub_rows(part.shifted(piece.local_begin));
      }
      blocks.push_back({&tensor, &piece, part.shifted(piece.outputs.begin), target});
    }
  }
}

template <typename Element>
void read_transposed(const Checkpoint& checkpoint, const StoredTensor& stored, const Block& block, void* out) {
  const int inputs = block.target.columns;
  const int outputs = block.outputs.size();
  std::vector<Element> as_stored(static_cast<size_t>(inputs) * outputs);
  checkpoint.read(stored, {0, inputs}, block.outputs, block.target.type, as_stored.data(), outputs);
  for (int first = 0; first < inputs; first += kTile) {
    for (int output = 0; output < outputs; ++output) {
      Element* row = static_cast<Element*>(out) + output * block.target.stride;
      for (int input = first; input < std::min(first + kTile, inputs); ++input) {
        row[input] = as_stored[static_cast<size_t>(input) * outputs + output];
      }
    }
  }
}

void read_block(const Checkpoint& checkpoint, const ModelConfig& config, const Block& block, Backend& backend) {
  const StoredTensor& stored = find_stored(checkpoint, config, *block.piece);
  const MatrixView& target = block.target;
  std::vector<std::byte> staging(block.bytes());
  if (block.tensor->is_vector()) {
    checkpoint.read(stored, {0, 1}, block.outputs, target.type, staging.data(), block.outputs.size());
  } else if (!block.piece->transposed) {
    checkpoint.read(stored, block.outputs, {0, target.columns}, target.type, staging.data(), target.stride);
  } else if (target.type == DType::Float32) {
    read_transposed<uint32_t>(checkpoint, stored, block, staging.data());
  } else {
    read_transposed<uint16_t>(checkpoint, stored, block, staging.data());
  }
  backend.upload(target.data, staging.data(), block.bytes());
}

// Matrices keep the variance of their input, so that activations stay finite through any depth.
void invent_block(const Block& block, Backend& backend) {
  uint64_t key = 0;
  for (const char letter : block.piece->name) key = hash_combine(key, static_cast<unsigned char>(letter));
  if (!block.tensor->is_vector()) {
    backend.fill_random(block.target, key, block.outputs.begin, 0,
                        std::sqrt(3.0F / static_cast<float>(block.target.columns)));
    return;
  }
  std::vector<float> values(block.outputs.size());
  for (int i = 0; i < block.outputs.size(); ++i) {
    values[i] = random_weight(key, block.outputs.begin + i, 0, block.tensor->key.bias ? 0.0F : 1.0F, 0.1F);
  }
  backend.upload(block.target.data, values.data(), block.bytes());
}

void for_each_block(const std::vector<Block>& blocks, unsigned threads, const std::function<void(const Block&)>& load) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < blocks.size(); index = next++) load(blocks[index]);
    } catch (...) {
      next = blocks.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (unsigned i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

Weights::Weights(const ModelConfig& config, DType type, const Share& share, const Checkpoint* checkpoint,
                 Backend& backend, const LoadObserver& loaded) {
  const std::vector<LocalTensor> table = tensor_table(config, type, share);
  int64_t total_bytes = 0;
  for (const LocalTensor& tensor : table) total_bytes += tensor.bytes();

  auto* memory = static_cast<std::byte*>(backend.allocate(total_bytes));
  std::vector<Block> blocks;
  for (const LocalTensor& tensor : table) {
    cut_into_blocks(tensor, tensors_[tensor.key] = tensor.view(memory), blocks);
    memory += tensor.bytes();
  }

  int64_t padding_bytes = total_bytes;
  for (const Block& block : blocks) padding_bytes -= block.bytes();
  loaded(padding_bytes);

  const unsigned threads = checkpoint != nullptr ? std::min(std::thread::hardware_concurrency(), kMaxReaders) : 1;
  for_each_block(blocks, threads, [&](const Block& block) {
    if (checkpoint != nullptr) {
      read_block(*checkpoint, config, block, backend);
    } else {
      invent_block(block, backend);
    }
    loaded(block.bytes());
  });
}

MatrixView Weights::operator[](TensorKey key) const {
  const auto entry = tensors_.find(key);
  return entry != tensors_.end() ? entry->second : MatrixView{};
}

}  // namespace lockstep
