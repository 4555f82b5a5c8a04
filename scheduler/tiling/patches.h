// Patches: the access strategy for loads that are not whole, aligned vectors of their own, such as a
// stencil's taps, a shifted or padded row, or every second element.
//
// A *patch* is all that one vector of a thread's elements reads of a tensor, over all such loads. The thread
// loads it once, as a few contiguous *runs* in aligned requests, and each load then picks its elements from
// registers. With vectors along several dimensions, a patch is a register tile with its halo.
//
// The loads of a window sum (domain/windows.h) must be 0 in the padding. Elements share a run only if their
// guards are the same condition, and the run is loaded only where that holds.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "scheduler/tiling/elements.h"
#include "scheduler/tiling/vectorization.h"

namespace fusewright {

struct Patch {
  struct Run {
    Index start;  // a tiled index (vectorization.h) into the tensor
    int elements = 0;
    int position = 0;  // of its first element in the patch; on a word boundary
    // A request is one load instruction of up to `request_bytes`, aligned to its own size. At compile time,
    // address % known_bytes == phase. If `known_bytes` is less than a request, the run is *skewed*: the
    // thread loads the aligned memory around it, and shifts it into place.
    int request_bytes = 0;
    int known_bytes = 0;
    int phase = 0;
    int requests = 0;           // none if it is all padding
    bool may_leave = false;     // some request may lie outside the tensor
    bool may_straddle = false;  // or partly outside it
    std::vector<InstructionId> loads;
    Indices bounds;  // under a window: the run is loaded where none of these tiled indices is negative

    bool is_skewed() const { return known_bytes < request_bytes; }
    double instructions(int element_size) const;
  };
  // Where one load finds its elements.
  struct Picks {
    DimSet dims = 0;             // along whose vectors it varies
    std::vector<int> positions;  // for each element of those vectors, the lowest dimension fastest
  };

  std::vector<Run> runs;
  std::map<InstructionId, Picks> picks;
  int elements = 0;
  // Over all runs.
  int requests = 0;
  double instructions = 0;
  double registers = 0;         // at any one time, while packed
  bool is_transformed = false;  // its window sums a function of its elements, such as an activation
  bool is_staggered = false;    // its window's rows are loaded one after another
};

// By InstructionId: the patch of each load of these tensors, under a window or where it takes fewer
// requests than direct loads.
std::vector<std::shared_ptr<const Patch>> plan_patches(const Domain& domain, const Vectorizer& vectors,
                                                       Elements& elements, const TensorSet& tensors);

}  // namespace fusewright
