#include "engine/inference/runtime/tracer.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "engine/base/hash.h"

namespace lockstep {
namespace {

uint32_t bits_at(const MatrixView& matrix, int row, int column) {
  const std::byte* element = matrix.row(row) + int64_t{column} * size_of(matrix.type);
  const auto read = [element](auto bits) {
    std::memcpy(&bits, element, sizeof bits);
    return uint32_t{bits};
  };
  return matrix.type == DType::Float32 ? read(uint32_t{}) : read(uint16_t{});
}

/// Of some `columns` of a matrix whose first column is `offset` in the whole tensor. Each row has an odd factor of its
/// own, so sums still ignore the split.
uint64_t digest_rows(const MatrixView& matrix, Range rows, Range columns, int offset) {
  uint64_t digest = 0;
  for (int row = rows.begin; row < rows.end; ++row) {
    uint64_t sum = 0;
    for (int column = columns.begin; column < columns.end; ++column) {
      sum += digest_term(offset + column, bits_at(matrix, row, column));
    }
    digest += sum * (mix64(row) | 1);
  }
  return digest;
}

bool is_zero(const MatrixView& matrix, int row) {
  std::vector<float> values(matrix.columns);
  convert(matrix.row(row), matrix.type, values.data(), DType::Float32, matrix.columns);
  return std::ranges::all_of(values, [](float value) { return value == 0; });
}

}  // namespace

// A slot is read after its collective, which is where a drill acts on it.
MatrixView Tracer::gather(const Gather& slices, Site site, MatrixView whole) {
  const MatrixView gathered = inner_.gather(slices, site, whole);
  trace_slice(slices, site);
  return gathered;
}

MatrixView Tracer::gather_to_first(const Gather& slices, Site site, MatrixView whole) {
  const MatrixView gathered = inner_.gather_to_first(slices, site, whole);
  trace_slice(slices, site);
  return gathered;
}

void Tracer::gather_and_add(const Gather& update, Site site, const Residual& residual) {
  inner_.gather_and_add(update, site, residual);
  trace_slice(update, site);
  trace_hidden(residual.hidden, site);
}

// A rank's slice is the rows of the tokens that it holds. The others must be zero.
void Tracer::gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                               MatrixView hidden) {
  inner_.gather_and_select(candidates, site, vocabularies, hidden);
  const MatrixView slot = download(candidates.own_slot());
  PartDigest part{.site = site, .columns = vocabularies[candidates.tp_rank]};
  int row = 0;
  for (const SequenceChunk& chunk : batch_.chunks) {
    for (const TokenId token : chunk.tokens) {
      if (part.columns.contains(token)) {
        part.digest += digest_rows(slot, {row, row + 1}, {0, slot.columns}, 0);
      } else if (!is_zero(slot, row)) {
        part.impossible = true;
      }
      ++row;
    }
  }
  parts_.push_back(part);
  trace_hidden(hidden, site);
}

// Other splits hand over elsewhere or nowhere. So there is nothing to compare, except what leaves with what was held.
void Tracer::send(MatrixView hidden, Site site, void* staging) {
  const uint64_t held = digest_of(hidden);
  inner_.send(hidden, site, staging);
  const int64_t stride = transfer_row_bytes(hidden.columns) / size_of(DType::Float32);
  const uint64_t sent = digest_of({staging, DType::Float32, hidden.rows, hidden.columns, stride});
  if (sent != held) parts_.push_back({.site = site, .columns = {0, hidden.columns}, .impossible = true});
}

void Tracer::receive(MatrixView hidden, Site site, void* staging) {
  inner_.receive(hidden, site, staging);
  const int64_t stride = transfer_row_bytes(hidden.columns) / size_of(DType::Float32);
  const uint64_t received = digest_of({staging, DType::Float32, hidden.rows, hidden.columns, stride});
  if (digest_of(hidden) != received) {
    parts_.push_back({.site = site, .columns = {0, hidden.columns}, .impossible = true});
  }
}

/// Valid until the next call.
MatrixView Tracer::download(MatrixView matrix) {
  copy_.resize(matrix.rows * matrix.stride_bytes());
  backend_.download(copy_.data(), matrix.data, std::ssize(copy_));
  matrix.data = copy_.data();
  return matrix;
}

uint64_t Tracer::digest_of(MatrixView matrix) {
  return digest_rows(download(matrix), {0, matrix.rows}, {0, matrix.columns}, 0);
}

void Tracer::trace_slice(const Gather& slices, Site site) {
  const MatrixView slot = download(slices.own_slot());
  PartDigest part{.site = site, .columns = slices.layout->slices[slices.tp_rank]};
  const int tile = slices.layout->unit;
  if (level_ == TraceLevel::Tiles) part.tile_columns = tile;
  for (int first = 0; first < slot.columns; first += tile) {
    const Range columns{first, std::min(first + tile, slot.columns)};
    const uint64_t digest = digest_rows(slot, {0, slot.rows}, columns, part.columns.begin);
    part.digest += digest;
    if (level_ == TraceLevel::Tiles) part.tiles.push_back(digest);
  }
  parts_.push_back(std::move(part));
}

void Tracer::trace_hidden(MatrixView hidden, Site site) {
  parts_.push_back({site, TracedPart::Hidden, {0, hidden.columns}, digest_of(hidden)});
}

PartDigest trace_choice(std::span<const LogitSummary> summaries, std::span<const ChosenToken> chosen) {
  PartDigest part{.site = {SiteKind::Logits}, .part = TracedPart::Choice};
  for (size_t row = 0; row < chosen.size(); ++row) {
    part.digest = hash_combine(part.digest, summaries[row].digest);
    if (!summaries[row].finite) continue;
    part.digest = hash_combine(part.digest, std::bit_cast<uint64_t>(summaries[row].log_sum_exp));
    part.digest = hash_combine(part.digest, chosen[row].token);
  }
  return part;
}

}  // namespace lockstep
