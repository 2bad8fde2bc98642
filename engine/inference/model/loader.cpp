#include "engine/inference/model/loader.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <future>
#include <iterator>
#include <thread>
#include <vector>

#include "engine/inference/backend/random_weight.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/quantize.h"

namespace lockstep {
namespace {

constexpr unsigned kMaxReaders = 8;

/// Each thread holds up to three blocks while it reads, converts and transposes one.
struct Buffers {
  int64_t block_bytes;
  unsigned max_quantizers;
};

constexpr Buffers kGpuBuffers{int64_t{8} << 20, 32};
constexpr Buffers kCpuBuffers{int64_t{1} << 20, kMaxReaders};  // They must fit in footprint::overhead_bytes().

/// The unit of loading: some outputs of one piece.
struct Block {
  const LocalTensor* tensor;
  const TensorPiece* piece;
  Range outputs;  // of the stored tensor
  MatrixView target;
  float* scales;  // of an Int8 target's rows

  int64_t bytes() const {
    return tensor->is_vector() ? int64_t{outputs.size()} * size_of(target.type) : target.rows * target.stride_bytes();
  }
};

/// What is quantised passes through float32, which holds every stored value exactly.
DType staging_type(const LocalTensor& tensor) { return tensor.type == DType::Int8 ? DType::Float32 : tensor.type; }

void cut_into_blocks(const LocalTensor& tensor, void* memory, int64_t block_bytes, std::vector<Block>& blocks) {
  const MatrixView whole = tensor.view(memory);
  auto* scales = static_cast<float*>(tensor.scales(memory).data);
  const int per_block = tensor.is_vector()
                            ? tensor.outputs
                            : static_cast<int>(ceil_div(block_bytes, whole.stride * size_of(staging_type(tensor))));
  for (const TensorPiece& piece : tensor.pieces) {
    for (int done = 0; done < piece.outputs.size(); done += per_block) {
      const Range part{done, std::min(done + per_block, piece.outputs.size())};
      const Range local = part.shifted(piece.local_begin);
      MatrixView target = whole;
      if (tensor.is_vector()) {
        target.data = static_cast<float*>(whole.data) + local.begin;
      } else {
        target = whole.sub_rows(local);
      }
      blocks.push_back({&tensor, &piece, part.shifted(piece.outputs.begin), target,
                        scales != nullptr ? scales + local.begin : nullptr});
    }
  }
}

/// Quantises the block's rows, each whole, so that no split changes a scale. `row_at` gives the floats of one.
template <typename RowAt>
void upload_quantized(const Block& block, Backend& backend, const RowAt& row_at) {
  const MatrixView& target = block.target;
  std::vector<int8_t> integers(block.bytes());
  std::vector<float> scales(target.rows);
  for (int row = 0; row < target.rows; ++row) {
    scales[row] = quantize_row({row_at(row), static_cast<size_t>(target.columns)}, &integers[row * target.stride]);
  }
  backend.upload_int8(target.data, integers.data(), block.bytes());
  backend.upload(block.scales, scales.data(), int64_t{target.rows} * size_of(DType::Float32));
}

template <typename Element>
void read_transposed(const Checkpoint& checkpoint, const StoredTensor& stored, Range stored_outputs, MatrixView out) {
  const int inputs = out.columns;
  const int outputs = out.rows;
  std::vector<Element> as_stored(static_cast<size_t>(inputs) * outputs);
  checkpoint.read(stored, {0, inputs}, stored_outputs, out.type, as_stored.data(), outputs);
  for (int first = 0; first < inputs; first += kTile) {
    for (int output = 0; output < outputs; ++output) {
      for (int input = first; input < std::min(first + kTile, inputs); ++input) {
        std::memcpy(out.row(output) + input * sizeof(Element),
                    &as_stored[static_cast<size_t>(input) * outputs + output], sizeof(Element));
      }
    }
  }
}

void read_block(const Checkpoint& checkpoint, const ModelConfig& config, const Block& block, Backend& backend) {
  const StoredTensor& stored = find_stored(checkpoint, config, *block.piece);
  MatrixView staged = block.target;
  staged.type = staging_type(*block.tensor);
  // Kept between blocks: the system takes longer to supply fresh pages than to read into them.
  thread_local std::vector<std::byte> staging;
  staging.assign(block.bytes() / size_of(block.target.type) * size_of(staged.type), {});
  staged.data = staging.data();
  if (block.tensor->is_vector()) {
    checkpoint.read(stored, {0, 1}, block.outputs, staged.type, staged.data, block.outputs.size());
  } else if (!block.piece->transposed) {
    checkpoint.read(stored, block.outputs, {0, staged.columns}, staged.type, staged.data, staged.stride);
  } else if (staged.type == DType::Float32) {
    read_transposed<uint32_t>(checkpoint, stored, block.outputs, staged);
  } else {
    read_transposed<uint16_t>(checkpoint, stored, block.outputs, staged);
  }
  if (block.target.type == DType::Int8) {
    upload_quantized(block, backend, [&](int row) { return reinterpret_cast<const float*>(staged.row(row)); });
  } else {
    backend.upload(block.target.data, staged.data, block.bytes());
  }
}

void invent_block(const Block& block, Backend& backend) {
  uint64_t key = 0;
  for (const char letter : block.piece->name) key = hash_combine(key, static_cast<unsigned char>(letter));
  if (block.tensor->is_vector()) {
    std::vector<float> values(block.outputs.size());
    for (int i = 0; i < block.outputs.size(); ++i) {
      values[i] = random_weight(key, block.outputs.begin + i, 0, block.tensor->key.bias ? 0.0F : 1.0F, 0.1F);
    }
    backend.upload(block.target.data, values.data(), block.bytes());
    return;
  }
  // Matrices keep the variance of their input, so that activations stay finite through any depth.
  const int inputs = block.target.columns;
  const float spread = std::sqrt(3.0F / static_cast<float>(inputs));
  if (block.target.type != DType::Int8) {
    backend.fill_random(block.target, key, block.outputs.begin, 0, spread);
    return;
  }
  std::vector<float> values(inputs);
  upload_quantized(block, backend, [&](int row) {
    for (int i = 0; i < inputs; ++i) values[i] = random_weight(key, block.outputs.begin + row, i, 0, spread);
    return values.data();
  });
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
  for (size_t i = 1; i < std::min<size_t>(threads, blocks.size()); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

void Loader::load(std::span<const LocalTensor> tensors, std::byte* memory) const {
  const Buffers buffers = backend.uses_host_memory() ? kCpuBuffers : kGpuBuffers;
  std::vector<Block> blocks;
  int64_t total_bytes = 0;
  for (const LocalTensor& tensor : tensors) {
    cut_into_blocks(tensor, memory + total_bytes, buffers.block_bytes, blocks);
    total_bytes += tensor.bytes();
  }
  int64_t padding_bytes = total_bytes;
  for (const Block& block : blocks) padding_bytes -= block.bytes();
  loaded(padding_bytes);

  const auto load_block = [&](const Block& block) {
    if (checkpoint != nullptr) {
      read_block(*checkpoint, config, block, backend);
    } else {
      invent_block(block, backend);
    }
    loaded(block.bytes());
  };
  std::vector<Block> quantized;
  const auto is_quantized = [](const Block& block) { return block.target.type == DType::Int8; };
  std::ranges::copy_if(blocks, std::back_inserter(quantized), is_quantized);
  std::erase_if(blocks, is_quantized);
  const unsigned cores = std::thread::hardware_concurrency();
  // Backend::fill_random() is for one thread.
  for_each_block(blocks, checkpoint != nullptr ? std::min(cores, kMaxReaders) : 1, load_block);
  for_each_block(quantized, std::clamp(cores, kMaxReaders, buffers.max_quantizers), load_block);
}

}  // namespace lockstep
