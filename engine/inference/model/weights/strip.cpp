#include "engine/inference/model/weights/strip.h"

#include <algorithm>

namespace lockstep {
namespace {

std::vector<StripPart> parts_within(const LocalTensor& tensor, Range outputs) {
  std::vector<StripPart> parts;
  Range of_piece;
  for (const TensorPiece& piece : tensor.pieces) {
    of_piece = {of_piece.end, of_piece.end + piece.outputs.size()};
    const Range shared{std::max(outputs.begin, of_piece.begin), std::min(outputs.end, of_piece.end)};
    if (shared.empty() || tensor.is_zero(piece)) continue;
    parts.push_back({&piece, shared.shifted(-outputs.begin), shared.shifted(piece.outputs.begin - of_piece.begin)});
  }
  return parts;
}

/// Of one weight. A stored code is unpacked into a byte, and tall strips matter there: GPTQ and AWQ keep the outputs
/// across, and take as many reads for a few as for many. What is quantised here passes through float32, which holds
/// every stored value exactly.
int staged_bytes(const LocalTensor& tensor) {
  if (!tensor.format) return size_of(tensor.type);
  const auto is_stored_so = [](const TensorPiece& piece) { return static_cast<bool>(piece.module.format); };
  return std::ranges::all_of(tensor.pieces, is_stored_so) ? 1 : size_of(DType::Float32);
}

}  // namespace

std::vector<Strip> cut_into_strips(const LocalTensor& tensor, const Weight& whole, int64_t staging_bytes) {
  const int outputs = tensor.outputs();
  if (tensor.is_vector()) return {{&tensor, outputs, whole.values, nullptr, parts_within(tensor, {0, outputs})}};

  const int64_t row_bytes = int64_t{tensor.inputs} * staged_bytes(tensor);
  const int per_strip = round_up(static_cast<int>(ceil_div(staging_bytes, row_bytes)), kTile);
  auto* row_scales = static_cast<float*>(whole.scales.data);
  std::vector<Strip> strips;
  for (int first = 0; first < outputs; first += per_strip) {
    const Range rows{first, std::min(first + per_strip, outputs)};
    strips.push_back({&tensor, rows.size(), whole.values.sub_rows(rows),
                      row_scales != nullptr ? row_scales + first : nullptr, parts_within(tensor, rows)});
  }
  return strips;
}

}  // namespace lockstep
