// Ragged rows are tiled over their values, so a block's work does not depend on the rows' lengths. One
// kernel reduces what each row has in each chunk of values, and a second, over the rows, joins the pieces.
#pragma once

#include <vector>

#include "scheduler/tile_search.h"

namespace fusewright {

// Cuts each Segments into chunks, and bounds each long RowSearch by a coarse one.
Graph decompose_ragged(Graph graph, const Device& device);

// How a block lays out a chunk in shared memory, as one tree for each column.
struct TreeLayout {
  int dim = 0;     // of the values
  int groups = 1;  // of threads, each with its own columns
  int columns = 1;
  int slots = 0;  // of one tree
};

TreeLayout lay_out_trees(const Value& segments, const Tile& tile);

inline bool is_segments(const Value& value) { return value.kind == ValueKind::Segments; }
bool has_segments(const Domain& domain);
// As rank_tiles, for a domain that has segments: each block takes exactly one chunk.
std::vector<RankedTile> rank_ragged_tiles(const Domain& domain, const Device& device, const TileQuery& query);

}  // namespace fusewright
