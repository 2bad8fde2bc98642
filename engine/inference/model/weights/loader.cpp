#include "engine/inference/model/weights/loader.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <deque>
#include <future>
#include <thread>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/exact_math.h"
#include "engine/inference/backend/random_weight.h"
#include "engine/inference/checkpoint/checkpoint.h"
#include "engine/inference/model/weights/adapter.h"
#include "engine/inference/model/weights/quantize.h"
#include "engine/inference/model/weights/random_rows.h"
#include "engine/inference/model/weights/stored_tensors.h"
#include "engine/inference/model/weights/strip.h"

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

void multiply(std::span<float> values, float factor) {
  for (float& value : values) value *= factor;
}

float restored(float stored, StoredAs form) {
  if (form != StoredAs::NegatedExponential) return form == StoredAs::LessOne ? stored + 1 : stored;
  if (stored == 0) return -INFINITY;
  return stored < 0 && std::isfinite(stored) ? static_cast<float>(exact::log(-stored)) : NAN;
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

/// Reads these stored outputs of a matrix into the host's `out`, in its type.
void read_stored(const Checkpoint& checkpoint, const StoredTensor& stored, Range outputs, bool transposed,
                 MatrixView out) {
  if (stored.quantised) {
    const QuantisedRows rows = stored.quantised->read(outputs);
    std::vector<float> values(rows.inputs);
    for (int row = 0; row < rows.rows; ++row) {
      rows.dequantise(row, values);
      if (rows.format.has_row_scales) multiply(values, rows.row_scales[row]);
      convert(values.data(), DType::Float32, out.row(row), out.type, values.size());
    }
  } else if (!transposed) {
    checkpoint.read(stored, outputs, {0, out.columns}, out.type, out.data, out.stride);
  } else if (out.type == DType::Float32) {
    read_transposed<uint32_t>(checkpoint, stored, outputs, out);
  } else {
    read_transposed<uint16_t>(checkpoint, stored, outputs, out);
  }
}

/// The same for a part's outputs. One read with the gaps is quicker than one for each group.
void read_outputs(const Checkpoint& checkpoint, const StoredTensor& stored, const StripPart& part, MatrixView out) {
  const bool transposed = part.piece->module.transposed;
  if (!part.has_gaps()) return read_stored(checkpoint, stored, part.stored(), transposed, out);
  MatrixView all{nullptr, out.type, part.stored().size(), out.columns, out.columns};
  std::vector<std::byte> memory(all.rows * all.stride_bytes());
  all.data = memory.data();
  read_stored(checkpoint, stored, part.stored(), transposed, all);
  for (int row = 0; row < out.rows; ++row) std::copy_n(all.row(part.place_of(row)), all.stride_bytes(), out.row(row));
}

/// Zeroed host memory for a matrix of this shape, until the thread's next call. It is kept between strips, since the
/// system takes longer to supply fresh pages than to read into them.
MatrixView stage(MatrixView shape) {
  thread_local std::vector<std::byte> staging;
  staging.assign(shape.rows * shape.stride_bytes(), {});
  shape.data = staging.data();
  return shape;
}

/// Fills one strip, on any thread.
class StripLoader {
 public:
  StripLoader(const Loader& loader, const Strip& strip) : loader_(loader), strip_(strip), tensor_(*strip.tensor) {}

  void load() const {
    if (tensor_.is_vector()) return load_vector();
    if (tensor_.is_adapter()) return read_adapter();
    if (tensor_.format) return load_quantised();
    if (loader_.checkpoint != nullptr) {
      read_matrix();
    } else {
      for (const StripPart& part : strip_.parts) {
        loader_.backend.fill_random(strip_.target.sub_rows(part.rows), key_of(part), part.outputs.begin, 0,
                                    random_spread(tensor_.inputs));
      }
    }
    upload_row_scales({});
  }

 private:
  const StoredTensor& stored(const StripPart& part) const {
    return find_stored(*loader_.checkpoint, loader_.config, tensor_, *part.piece);
  }

  /// For random_weight().
  uint64_t key_of(const StripPart& part) const {
    uint64_t key = part.piece->module.fused.first;
    for (const unsigned char letter : tensor_.stored_name(*part.piece)) key = hash_combine(key, letter);
    return key;
  }

  void upload_scaled(void* target, std::span<float> values) const {
    multiply(values, tensor_.factor);
    loader_.backend.upload(target, values.data(), static_cast<int64_t>(values.size_bytes()));
  }

  /// `scales` is empty if the format has none.
  void upload_row_scales(std::vector<float> scales) const {
    if (strip_.row_scales == nullptr) return;
    scales.resize(strip_.outputs, 1);
    upload_scaled(strip_.row_scales, scales);
  }

  void load_vector() const {
    std::vector<float> values(strip_.outputs);
    for (const StripPart& part : strip_.parts) {
      const std::span own = std::span(values).subspan(part.rows.begin, part.rows.size());
      if (loader_.checkpoint != nullptr) {
        read_vector(part, own);
        continue;
      }
      const uint64_t key = key_of(part);
      const float centre = tensor_.kind == TensorKind::Bias || part.piece->module.taps > 0 ? 0 : 1;
      for (int index = part.outputs.begin; float& value : own) value = random_weight(key, index++, 0, centre, 0.1F);
    }
    upload_scaled(strip_.target.data, values);
  }

  void read_vector(const StripPart& part, std::span<float> out) const {
    const Range elements = part.stored();
    std::vector<float> all(elements.size());
    if (const int taps = part.piece->module.taps; taps > 0) {
      loader_.checkpoint->read(stored(part), {elements.begin / taps, elements.end / taps}, {0, taps}, DType::Float32,
                               all.data(), taps);
    } else {
      loader_.checkpoint->read(stored(part), {0, 1}, elements, DType::Float32, all.data(), elements.size());
    }
    for (int index = 0; float& value : out) value = restored(all[part.place_of(index++)], part.piece->module.stored_as);
  }

  void read_matrix() const {
    const MatrixView staged = stage(strip_.target);
    for (const StripPart& part : strip_.parts) {
      read_outputs(*loader_.checkpoint, stored(part), part, staged.sub_rows(part.rows));
    }
    loader_.backend.upload(strip_.target.data, staged.data, strip_.bytes());
  }

  void read_adapter() const {
    const MatrixView staged = stage(strip_.target);
    std::vector<float> scales(strip_.outputs);
    for (const StripPart& part : strip_.parts) {
      const Range inputs = tensor_.kind == TensorKind::AdapterB ? part.piece->adapter_inputs : Range{0, tensor_.inputs};
      read_outputs(loader_.adapter->weights(), loader_.adapter->find(tensor_, *part.piece), part,
                   staged.sub_rows(part.rows).sub_columns(inputs));
      std::fill_n(&scales[part.rows.begin], part.rows.size(), part.piece->module.adapter_scale);
    }
    loader_.backend.upload(strip_.target.data, staged.data, strip_.bytes());
    upload_row_scales(std::move(scales));
  }

  void load_quantised() const {
    QuantisedRows rows = strip_.parts.size() == 1 ? quantised(strip_.parts.front()) : join_quantised_parts();
    loader_.backend.upload_packed(strip_.target, rows);
    upload_row_scales(std::move(rows.row_scales));
  }

  QuantisedRows join_quantised_parts() const {
    QuantisedRows all(tensor_.format, strip_.outputs, tensor_.inputs);
    for (const StripPart& part : strip_.parts) {
      const QuantisedRows own = quantised(part);
      for (int row = 0; row < own.rows; ++row) all.copy_row(part.rows.begin + row, own, row);
    }
    return all;
  }

  /// Each row is quantised whole, so that no split changes a scale.
  QuantisedRows quantised(const StripPart& part) const {
    if (loader_.checkpoint == nullptr) return random_rows(tensor_.format, key_of(part), part.outputs, tensor_.inputs);
    if (part.piece->module.format) return read_quantised(part);
    const int inputs = tensor_.inputs;
    QuantisedRows rows(tensor_.format, part.rows.size(), inputs);
    const MatrixView staged = stage({nullptr, DType::Float32, rows.rows, inputs, inputs});
    read_outputs(*loader_.checkpoint, stored(part), part, staged);
    for (int row = 0; row < rows.rows; ++row) {
      const std::span values(reinterpret_cast<const float*>(staged.row(row)), inputs);
      quantize_row(values, rows, row, Clipping::Search);
    }
    return rows;
  }

  QuantisedRows read_quantised(const StripPart& part) const {
    const QuantisedSource* source = stored(part).quantised.get();
    if (source == nullptr || source->format() != tensor_.format) {
      throw bad_input("The job was planned for {} in {}, and the weights do not have it so. Launch again.",
                      tensor_.stored_name(*part.piece), common_name(tensor_.format));
    }
    QuantisedRows all = source->read(part.stored());
    if (!part.has_gaps()) return all;
    QuantisedRows rows(all.format, part.rows.size(), all.inputs);
    for (int row = 0; row < rows.rows; ++row) rows.copy_row(row, all, part.place_of(row));
    return rows;
  }

  const Loader& loader_;
  const Strip& strip_;
  const LocalTensor& tensor_;
};

/// The place of one of a tensor's members, which starts at this output.
Weight place_of_member(const LocalTensor& member, Weight stack, int first) {
  const Range outputs = Range{0, member.outputs()}.shifted(first);
  if (!member.is_vector()) return {stack.values.sub_rows(outputs), stack.scales.sub_columns(outputs), member.format};
  MatrixView values = stack.values.sub_columns(outputs);
  values.stride = round_up(values.columns, kTile);
  return {values};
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
  std::deque<LocalTensor> members;
  std::vector<Strip> plain;
  std::vector<Strip> quantised;
  int64_t padding_bytes = 0;
  for (const LocalTensor& tensor : tensors) {
    padding_bytes += tensor.bytes();
    int first = 0;
    for (LocalTensor& each : tensor.members()) {
      const LocalTensor& member = members.emplace_back(std::move(each));
      const Weight place = place_of_member(member, tensor.view(memory), first);
      for (Strip& strip : cut_into_strips(member, place, buffers.strip_bytes)) {
        padding_bytes -= strip.bytes();
        (tensor.format ? quantised : plain).push_back(std::move(strip));
      }
      first += round_up(member.outputs(), kTile);
    }
    memory += tensor.bytes();
  }
  loaded(padding_bytes);

  const auto load_strip = [&](const Strip& strip) {
    StripLoader(*this, strip).load();
    loaded(strip.bytes());
  };
  const unsigned cores = std::thread::hardware_concurrency();
  // Backend::fill_random() is for one thread.
  for_each_strip(plain, checkpoint != nullptr ? std::min(cores, kMaxReaders) : 1, load_strip);
  for_each_strip(quantised, std::clamp(cores, kMaxReaders, buffers.max_quantizers), load_strip);
}

}  // namespace lockstep
