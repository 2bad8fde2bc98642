#pragma once

#include <span>

#include "engine/api/site.h"
#include "engine/inference/backend/gather.h"
#include "engine/inference/backend/operations.h"

namespace lockstep {

/// The collectives of a step. They only move bytes: no sum crosses a rank.
///
/// Each call belongs to the next record that the step announced (Recorder::announce). In order, it acts on a drill,
/// writes the trailers of the rows that it sends, stamps `entered`, exchanges, stamps `left`, and checks the trailers
/// of the live rows. By the end of the step the record has its digest, and its check if one failed. A stage of one rank
/// does the same, less the trailers and the exchange; it may look at a slot as late as the next collective, so leave it
/// unchanged.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Completes the activation on every rank and returns it: in `whole`, or in the slot itself if there is only one.
  virtual MatrixView gather(const Gather& slices, Site site, MatrixView whole) = 0;

  /// The same on the stage's first rank alone. Any other gets nothing, and its record's digest covers its own slice.
  virtual MatrixView gather_to_first(const Gather& slices, Site site, MatrixView whole) = 0;

  /// Completes an update, and does Operations::add_update() with it.
  virtual void gather_and_add(const Gather& update, Site site, const Residual& residual) = 0;

  /// Every slice spans all columns. Sets each row of the float32 `hidden` from the slot of the rank whose range in
  /// `vocabularies` holds the row's token. The record's digest covers the chosen rows.
  virtual void gather_and_select(const Gather& candidates, Site site, std::span<const Range> vocabularies,
                                 MatrixView hidden) = 0;

  /// On the first rank of a stage: hands `hidden` to the link to the next stage, and does not wait for it to arrive.
  /// `staging` has transfer_row_bytes() for each row.
  virtual void send(MatrixView hidden, Site site, void* staging) = 0;

  /// On every rank of a later stage: takes `hidden` from the stage before.
  virtual void receive(MatrixView hidden, Site site, void* staging) = 0;
};

}  // namespace lockstep
