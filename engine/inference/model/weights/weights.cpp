#include "engine/inference/model/weights/weights.h"

#include <vector>

namespace lockstep {

Weights::Weights(const ShardLayout& layout, const Checkpoint* checkpoint, Backend& backend, const LoadObserver& loaded,
                 const Adapter* adapter, const Weights* lender) {
  std::vector<LocalTensor> resident;
  std::vector<LocalTensor> tied;
  std::map<int, std::vector<LocalTensor>> offloaded;
  for (const LocalTensor& tensor : layout.tensors()) {
    (tensor.offloaded ? offloaded[tensor.layer.value_or(0)] : tensor.is_tied ? tied : resident).push_back(tensor);
  }

  const Loader loader{layout.config(), checkpoint, adapter, backend, loaded};
  const WeightBytes bytes = layout.weight_bytes();
  auto* memory = static_cast<std::byte*>(backend.allocate(bytes.on_device()));
  loader.load(resident, memory);
  place(resident, memory);
  note_regions(resident, memory);
  if (lender != nullptr) ends_.insert(lender->ends_.begin(), lender->ends_.end());
  for (const LocalTensor& tensor : tied) tensors_[key_of(tensor)] = ends_.at(tensor.stored_name(tensor.pieces.front()));

  // Pinning is slow, so it is done a layer at a time, between signs of progress.
  stream_ = LayerStream(memory + bytes.resident, bytes.slot);
  for (const auto& [layer, tensors] : offloaded) {
    int64_t layer_bytes = 0;
    for (const LocalTensor& tensor : tensors) layer_bytes += tensor.bytes();
    auto* source = static_cast<std::byte*>(backend.allocate_host(layer_bytes));
    loader.load(tensors, source);
    note_regions(tensors, source);
    // Experts are read where they lie, so that only the chosen ones move.
    place(tensors, tensors.front().is_stack() ? source : stream_.add(layer, {source, source + layer_bytes}));
  }
  loaded(bytes.slots * bytes.slot);
}

void Weights::place(std::span<const LocalTensor> tensors, std::byte* memory) {
  for (const LocalTensor& tensor : tensors) {
    tensors_[key_of(tensor)] = tensor.view(memory);
    if (!tensor.layer) ends_.emplace(tensor.stored_name(tensor.pieces.front()), tensor.view(memory));
    memory += tensor.bytes();
  }
}

void Weights::note_regions(std::span<const LocalTensor> tensors, std::byte* memory) {
  for (const LocalTensor& tensor : tensors) {
    if (tensor.outputs() > 0) {
      regions_.push_back({tensor.stored_name(tensor.pieces.front()), tensor.feeds, {memory, memory + tensor.bytes()}});
    }
    memory += tensor.bytes();
  }
}

Weight Weights::find(int block, const TensorKey& key) const {
  const auto entry = tensors_.find({block, key});
  return entry != tensors_.end() ? entry->second : Weight{};
}

}  // namespace lockstep
