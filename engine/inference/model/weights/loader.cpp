#include "engine/inference/model/weights/loader.h"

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
#include "engine/inference/model/weights/quantize.h"
#include "engine/inference/model/weights/stored_tensors.h"

namespace lockstep {
namespace {

constexpr unsigned kMaxReaders = 8;

/// Each thread holds up to three strips while it reads, converts and transposes one.
struct Buffers {
  int64_t strip_bytes;
  unsigned max_quantizers;
};

constexpr Buffers kGpuBuffers{int64_t{8} << 20, 32};
constexpr Buffers kCpuBuffers{int64_t{1} << 20, kMaxReaders};  // They must fit in footprint::overhead_bytes().

/// The unit of loading: some outputs of one piece.
struct Strip {
  const LocalTensor* tensor;
  const TensorPiece* piece;
  Range outputs;  // of the stored tensor
  MatrixView target;
  float* scales;  // of the target's rows, if it has any

  int64_t bytes() const {
    return tensor->is_vector() ? int64_t{outputs.size()} * size_of(target.type) : target.rows * target.stride_bytes();
  }
};

/// What is quantised passes through float32, which holds every stored value exactly.
DType staging_type(const LocalTensor& tensor) {
  return tensor.format.is_quantised() ? DType::Float32 : tensor.format.element;
}

void cut_into_strips(const LocalTensor& tensor, void* memory, int64_t strip_bytes, std::vector<Strip>& strips) {
  const MatrixView whole = tensor.view(memory).values;
  auto* scales = static_cast<float*>(tensor.view(memory).scales.data);
  const int per_strip = tensor.is_vector()
                            ? tensor.outputs()
                            : static_cast<int>(ceil_div(strip_bytes, whole.stride * size_of(staging_type(tensor))));
  int local_begin = 0;
  for (const TensorPiece& piece : tensor.pieces) {
    for (int done = 0; done < piece.outputs.size(); done += per_strip) {
      const Range part{done, std::min(done + per_strip, piece.outputs.size())};
      const Range local = part.shifted(local_begin);
      MatrixView target = whole;
      if (tensor.is_vector()) {
        target.data = static_cast<float*>(whole.data) + local.begin;
      } else {
        target = whole.sub_rows(local);
      }
      strips.push_back({&tensor, &piece, part.shifted(piece.stored_outputs().begin), target,
                        scales != nullptr ? scales + local.begin : nullptr});
    }
    local_begin += piece.outputs.size();
  }
}

void upload_scaled(void* target, std::span<float> values, float factor, Backend& backend) {
  for (float& value : values) value *= factor;
  backend.upload(target, values.data(), static_cast<int64_t>(values.size_bytes()));
}

/// Quantises the strip's rows, each whole, so that no split changes a scale. `row_at` gives the floats of one.
template <typename RowAt>
void upload_quantized(const Strip& strip, Backend& backend, const RowAt& row_at) {
  const MatrixView& target = strip.target;
  std::vector<int8_t> integers(strip.bytes());
  std::vector<float> scales(target.rows);
  for (int row = 0; row < target.rows; ++row) {
    scales[row] = quantize_row({row_at(row), static_cast<size_t>(target.columns)}, &integers[row * target.stride]);
  }
  backend.upload_quantised(target, integers.data());
  upload_scaled(strip.scales, scales, strip.tensor->factor, backend);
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

void read_strip(const Checkpoint& checkpoint, const ModelConfig& config, const Strip& strip, Backend& backend) {
  const LocalTensor& tensor = *strip.tensor;
  const StoredTensor& stored =
      find_stored(checkpoint, config, tensor.stored_name(*strip.piece), tensor.stored_shape(*strip.piece));
  MatrixView staged = strip.target;
  staged.type = staging_type(*strip.tensor);
  // Kept between strips: the system takes longer to supply fresh pages than to read into them.
  thread_local std::vector<std::byte> staging;
  staging.assign(strip.bytes() / size_of(strip.target.type) * size_of(staged.type), {});
  staged.data = staging.data();
  if (tensor.is_vector()) {
    checkpoint.read(stored, {0, 1}, strip.outputs, staged.type, staged.data, strip.outputs.size());
    const std::span values(static_cast<float*>(staged.data), strip.outputs.size());
    return upload_scaled(strip.target.data, values, tensor.factor, backend);
  }
  if (!strip.piece->module.transposed) {
    checkpoint.read(stored, strip.outputs, {0, staged.columns}, staged.type, staged.data, staged.stride);
  } else if (staged.type == DType::Float32) {
    read_transposed<uint32_t>(checkpoint, stored, strip.outputs, staged);
  } else {
    read_transposed<uint16_t>(checkpoint, stored, strip.outputs, staged);
  }
  if (tensor.format.is_quantised()) {
    upload_quantized(strip, backend, [&](int row) { return reinterpret_cast<const float*>(staged.row(row)); });
  } else {
    backend.upload(strip.target.data, staged.data, strip.bytes());
  }
}

void invent_strip(const Strip& strip, Backend& backend) {
  uint64_t key = 0;
  for (const char letter : strip.tensor->stored_name(*strip.piece))
    key = hash_combine(key, static_cast<unsigned char>(letter));
  if (strip.tensor->is_vector()) {
    std::vector<float> values(strip.outputs.size());
    for (int i = 0; i < strip.outputs.size(); ++i) {
      values[i] = random_weight(key, strip.outputs.begin + i, 0, strip.tensor->is_bias ? 0.0F : 1.0F, 0.1F);
    }
    return upload_scaled(strip.target.data, values, strip.tensor->factor, backend);
  }
  // Matrices keep the variance of their input, so that activations stay finite through any depth.
  const int inputs = strip.target.columns;
  const float spread = std::sqrt(3.0F / static_cast<float>(inputs));
  if (!strip.tensor->format.is_quantised()) {
    backend.fill_random(strip.target, key, strip.outputs.begin, 0, spread);
    return;
  }
  std::vector<float> values(inputs);
  upload_quantized(strip, backend, [&](int row) {
    for (int i = 0; i < inputs; ++i) values[i] = random_weight(key, strip.outputs.begin + row, i, 0, spread);
    return values.data();
  });
}

void for_each_strip(const std::vector<Strip>& strips, unsigned threads, const std::function<void(const Strip&)>& load) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    try {
      for (size_t index = next++; index < strips.size(); index = next++) load(strips[index]);
    } catch (...) {
      next = strips.size();
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min<size_t>(threads, strips.size()); ++i) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace

void Loader::load(std::span<const LocalTensor> tensors, std::byte* memory) const {
  const Buffers buffers = backend.uses_host_memory() ? kCpuBuffers : kGpuBuffers;
  std::vector<Strip> strips;
  int64_t total_bytes = 0;
  for (const LocalTensor& tensor : tensors) {
    cut_into_strips(tensor, memory + total_bytes, buffers.strip_bytes, strips);
    total_bytes += tensor.bytes();
  }
  int64_t padding_bytes = total_bytes;
  for (const Strip& strip : strips) padding_bytes -= strip.bytes();
  loaded(padding_bytes);

  const auto load_strip = [&](const Strip& strip) {
    if (checkpoint != nullptr) {
      read_strip(*checkpoint, config, strip, backend);
    } else {
      invent_strip(strip, backend);
    }
    if (strip.scales != nullptr && !strip.tensor->format.is_quantised()) {
      std::vector<float> ones(strip.outputs.size(), 1);
      upload_scaled(strip.scales, ones, strip.tensor->factor, backend);
    }
    loaded(strip.bytes());
  };
  std::vector<Strip> quantized;
  const auto is_quantized = [](const Strip& strip) { return strip.tensor->format.is_quantised(); };
  std::ranges::copy_if(strips, std::back_inserter(quantized), is_quantized);
  std::erase_if(strips, is_quantized);
  const unsigned cores = std::thread::hardware_concurrency();
  // Backend::fill_random() is for one thread.
  for_each_strip(strips, checkpoint != nullptr ? std::min(cores, kMaxReaders) : 1, load_strip);
  for_each_strip(quantized, std::clamp(cores, kMaxReaders, buffers.max_quantizers), load_strip);
}

}  // namespace lockstep
