// The algorithms, written once. Each isa_*.cc includes this file inside its namespace, after it
// has defined:
//
//   Floats   16 lanes, with the operations used below. `max` and `min` return their second argument
//            where either is NaN, `sum` adds halves (lane i and lane i + 8 first), and `exchange<n>`
//            swaps lane i with lane i ^ n.
//   Tile     the linear layer's inner loops, which tile.h has for any set with byte products
//   kAccumulators, kTileRows
//
// Tile sizes decide only what is computed together. The order of each row's own arithmetic is
// fixed, so its result depends neither on its neighbours nor on the instruction set.

#include "vector_math.h"
#include "pages.h"
#include "attention.h"
#include "norm.h"
#include "quantize.h"
#include "linear.h"
#include "select.h"
#include "token_ranges.h"

const Kernels kKernels = {linear, norm, write_cache, paged_attention, packed_attention, select, token_ranges,
                          kTileRows};
