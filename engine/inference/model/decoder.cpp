#include "engine/inference/model/decoder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

namespace lockstep {
namespace {

class RankBlockMemory final : public BlockMemory {
 public:
  RankBlockMemory(const ShardLayout::PlacedBlock& block, int index, const Weights& weights, const Workspace& work,
                  void* cache)
      : block_(block), index_(index), weights_(weights), work_(work), cache_(cache) {}

  int layer() const override { return block_.layer.value_or(0); }
  Weight tensor(const TensorKey& key) const override { return weights_.find(index_, key); }
  void* cache() const override { return cache_; }
  void* linear_scratch() const override { return work_.linear_scratch(); }

  LinearLayer linear(std::string_view role, Activation activation) const override {
    const auto spec = std::ranges::find(block_.layout->linears, role, &LinearLayout::role);
    return spec == block_.layout->linears.end() ? LinearLayer() : LinearLayer(*spec, *this, activation);
  }

  MatrixView buffer(std::string_view name) const override {
    const auto spec = std::ranges::find(block_.layout->buffers, name, &BufferSpec::name);
    return spec == block_.layout->buffers.end() ? MatrixView{} : work_.buffer(*spec);
  }

  Collective collective(SiteKind site) const override {
    return work_.collective(*std::ranges::find(block_.layout->collectives, site, &CollectiveSpec::site), layer());
  }

 private:
  ShardLayout::PlacedBlock block_;
  int index_;
  const Weights& weights_;
  const Workspace& work_;
  void* cache_;
};

}  // namespace

Decoder::Decoder(const ShardLayout& layout, const Weights& weights, Backend& backend)
    : stage_(layout.shard().stage),
      receives_(!layout.starts_model()),
      sends_(!layout.ends_model() && layout.shard().tp_rank == 0),
      earlier_collectives_(layout.collectives_in({0, layout.shard().layers.begin})),
      layer_collectives_(layout.collectives_in({0, layout.config().layers.size()})),
      work_(layout, backend.allocate(Workspace(layout, nullptr).bytes())),
      stream_(weights.stream()) {
  work_.upload_constants(backend);
  auto* cache = static_cast<std::byte*>(backend.allocate(layout.cache_bytes()));
  std::map<int, void*> last_caches;  // By window.
  std::set<int> variants;
  for (const ShardLayout::PlacedBlock& placed : layout.blocks()) {
    const BlockLayout& block = *placed.layout;
    if (block.cache_bytes > 0) last_caches[block.window] = cache;
    const RankBlockMemory memory(placed, static_cast<int>(entries_.size()), weights, work_,
                                 block.borrows_cache ? last_caches[block.window] : cache);
    cache += block.cache_bytes;
    // Backend::prepare() checks each new shape and format on the weights themselves.
    if (placed.layer && variants.insert(layout.config().layers.variant_of(*placed.layer)).second) {
      stream_.upload(backend, *placed.layer);
    }
    for (const LinearLayout& linear : block.linears) memory.linear(linear.role, Activation::None).prepare(backend);
    rowwise_tail_ = block.is_rowwise && layout.ends_model() ? rowwise_tail_ + 1 : 0;

    Entry entry{block.make(memory), placed.layer};
    for (const CollectiveSpec& spec : block.collectives) entry.collectives.push_back(memory.collective(spec.site));
    if (block.residual.norm) {
      (block.residual.placement == NormPlacement::Post ? entry.post_norm : entry.pre_norm) =
          memory.norm(kNormRole, block.residual.norm);
    }
    if (block.residual.update_norm) entry.update_norm = memory.norm(kUpdateNormRole, block.residual.update_norm);
    entry.scale = memory.weight(kScaleRole).values;
    connect(entry, block.residual.placement);
    entries_.push_back(std::move(entry));
  }
}

/// Settles who makes a new entry's input. Where it can, the kernel that adds the update before it does so on the way.
void Decoder::connect(Entry& entry, NormPlacement placement) {
  entry.fused_norm = entry.post_norm;
  const bool is_embedding = entries_.empty() && !receives_;
  if (is_embedding || placement == NormPlacement::Parallel) return;
  if (entries_.empty() || !entries_.back().layer) {
    entry.needs_input = true;
  } else if (Entry& before = entries_.back(); before.post_norm) {
    entry.needs_input = entry.pre_norm.has_value();
  } else {
    before.fused_norm = entry.pre_norm;
    entry.needs_input = !entry.pre_norm;
  }
}

/// The entry from which on only the rows that get logits are computed. Null before the last stage.
const Decoder::Entry* Decoder::first_of_logits(FinalStates states) const {
  return rowwise_tail_ == 0 ? nullptr : &entries_.end()[states == FinalStates::All ? -1 : -rowwise_tail_];
}

std::vector<Record> Decoder::collectives(const Batch& batch, int stages, FinalStates states) const {
  // Each stage has one site before its layers, and the last stage one more after them.
  int64_t number = batch.step * (layer_collectives_ + stages + 1) + earlier_collectives_ + stage_;
  std::vector<Record> records;
  const auto add = [&](Site site, int64_t bytes, CollectiveKind kind) {
    records.push_back({number++, batch.step, bytes, site, kind});
  };

  int rows = batch.rows();
  const int64_t transfer_bytes = rows * transfer_row_bytes(work_.hidden().columns);
  if (receives_) add({SiteKind::StageInput, stage_}, transfer_bytes, CollectiveKind::Receive);
  for (const Entry& entry : entries_) {
    if (&entry == first_of_logits(states)) rows = batch.logit_rows();
    for (const Collective& gather : entry.collectives)
      add(gather.site, gather.layout.slot_bytes(gather.for_rows(rows).rows), gather.kind);
  }
  if (sends_) add({SiteKind::StageInput, stage_ + 1}, transfer_bytes, CollectiveKind::Send);
  return records;
}

void Decoder::forward(const Batch& batch, Operations& ops, Communicator& comm, FinalStates states) const {
  run(entries_, batch, ops, comm, states);
}

void Decoder::fill_cache(const Batch& batch, Operations& ops, Communicator& comm) const {
  run(std::span(entries_).first(entries_.size() - 1), batch, ops, comm, FinalStates::All);
}

void Decoder::keep_logit_rows(Step& step) const {
  step.of_logits = true;
  if (step.batch.logit_rows() == step.rows) return;
  step.rows = step.batch.logit_rows();
  const auto select = [&](MatrixView& rows, MatrixView place) {
    step.ops.select_last_rows(place.first_rows(step.rows), rows);
    rows = place.first_rows(step.rows);
  };
  select(step.hidden, work_.last_hidden());
  select(step.input, work_.last_input());
}

void Decoder::run(std::span<const Entry> entries, const Batch& batch, Operations& ops, Communicator& comm,
                  FinalStates states) const {
  const int rows = batch.rows();
  Step step{batch, ops, comm, rows, work_.hidden().first_rows(rows), work_.input().first_rows(rows)};

  stream_.begin_step(ops);
  if (receives_) comm.receive(step.hidden, {SiteKind::StageInput, stage_}, work_.stage_transfer());
  std::optional<int> layer;
  for (const Entry& entry : entries) {
    if (entry.needs_input && entry.pre_norm) ops.normalize(step.input, step.hidden, *entry.pre_norm);
    if (entry.needs_input && !entry.pre_norm) ops.copy(step.input, step.hidden);
    if (&entry == first_of_logits(states)) keep_logit_rows(step);
    stream_.move(ops, std::exchange(layer, entry.layer), entry.layer);
    step.residual = {step.hidden, entry.fused_norm ? &*entry.fused_norm : nullptr, step.input,
                     entry.update_norm ? &*entry.update_norm : nullptr, entry.scale};
    entry.block->forward(step);
    if (entry.post_norm) ops.normalize(step.hidden, step.hidden, *entry.post_norm);
  }
  if (sends_) comm.send(step.hidden, {SiteKind::StageInput, stage_ + 1}, work_.stage_transfer());
}

MatrixView Decoder::logits(const Batch& batch) const {
  const Collective& logits = entries_.back().collectives.back();
  const MatrixView all = logits.whole ? logits.whole : logits.own_slot(batch.logit_rows());
  return all.first_rows(batch.live_logit_rows());
}

}  // namespace lockstep
