// The algorithms, written once. Each isa_*.cc includes this file inside its namespace, after it
// has defined:
//
//   Floats           16 lanes, with the operations used below. `max` and `min` return their second
//                    argument where either is NaN, and `sum` adds halves: lane i and lane i + 8 first.
//   TileGroup        a QuantizedGroup, or a type derived from it, and `prepare`, which completes one
//   multiply_panel   sums[r][c] = the sum, in order of groups, of scale[r] * (row r's group . channel
//                    c's weights). It calls `prefetch` once for each cache line of weights.
//   kAccumulators, kTileRows
//
// Tile sizes decide only what is computed together. The order of each row's own arithmetic is
// fixed, so its result depends neither on its neighbours nor on the instruction set.

#include "vector_math.h"
#include "pages.h"
#include "attention.h"
#include "linear.h"
#include "select.h"

const Kernels kKernels = {linear, write_cache, paged_attention, packed_attention, select, kTileRows};
