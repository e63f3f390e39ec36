// A block's matrix with an entry added for each dst node itself, as distgnn/nn/own_entries.py describes it.
// NVRTC compiles this file too.
#pragma once

#include "common/hash.h"

#ifndef __CUDACC__
#include <cmath>
#endif

namespace distgnn {

#ifndef __CUDACC__
using std::sqrt;
#endif

// In the order of WEIGHTINGS in primitives.py.
enum Weighting { kMeanWeights, kCountWeights, kNormalisedWeights };

// A is float or double. The arrays are contiguous, and those marked optional may be null.
template <class A>
struct OwnEntries {
  i64 weighting;
  const i32* degrees;              // [num_src], optional for the mean
  const A* edge_weights;           // [entries], optional
  const A* values;                 // [entries], optional
  const double* weighted_degrees;  // [num_src], optional
  const double* loop_values;       // [num_src], optional

  // The results. All but indptr have entries + num_dst numbers.
  i64* indptr;
  i64* cols;
  i64* rows;  // optional
  A* weights;
};

template <class A>
DISTGNN_RULE A loop_value(const OwnEntries<A>& own, i64 node) {
  return own.loop_values ? A(own.loop_values[node]) : A(1);
}

// One over the root of a node's degree with its self-loop, or 0 for a node whose edges weigh nothing.
template <class A>
DISTGNN_RULE A degree_norm(const OwnEntries<A>& own, i64 node) {
  const A others = own.weighted_degrees ? A(own.weighted_degrees[node]) : A(own.degrees[node]);
  const A degree = others + loop_value(own, node);
  return degree == 0 ? A(0) : A(1) / A(sqrt(degree));
}

// What the entries of a row have in common.
template <class A>
struct RowFactors {
  i64 row;
  A share, norm;
};

template <class A>
DISTGNN_RULE RowFactors<A> row_factors(const OwnEntries<A>& own, i64 row, i64 length) {
  const A whole = own.weighting == kMeanWeights ? A(1) : A(own.degrees[row]);
  const A share = own.edge_weights ? whole : whole / A(length);
  return {row, share, own.weighting == kNormalisedWeights ? degree_norm(own, row) : A(1)};
}

// The block's `entry`, whose source is `col`. That has row `place` of the features.
template <class A>
DISTGNN_RULE void write_entry(const OwnEntries<A>& own, const RowFactors<A>& factors, i64 entry, i64 col, i64 place) {
  const i64 row = factors.row, slot = entry + row;
  const bool own_row = own.weighting == kMeanWeights;
  A weight = own.edge_weights ? factors.share * own.edge_weights[entry] : factors.share;
  if (!own_row && col == row) weight = 0;
  if (own.weighting == kNormalisedWeights) {
    if (own.values) weight *= own.values[entry];
    weight = weight * factors.norm * degree_norm(own, col);
  }
  own.cols[slot] = place;
  own.weights[slot] = weight;
  if (own.rows) own.rows[slot] = own_row ? 2 * row : row;
}

// The own entry and the offsets of a row whose entries in the block stop at `end`. The caller sets indptr[0].
template <class A>
DISTGNN_RULE void write_own_entry(const OwnEntries<A>& own, const RowFactors<A>& factors, i64 end, i64 place) {
  const i64 row = factors.row, slot = end + row;
  const bool own_row = own.weighting == kMeanWeights;
  const i64 new_row = own_row ? 2 * row + 1 : row;
  own.cols[slot] = place;
  own.weights[slot] = own.weighting == kNormalisedWeights ? loop_value(own, row) * (factors.norm * factors.norm) : A(1);
  if (own.rows) own.rows[slot] = new_row;
  if (own_row) own.indptr[new_row] = slot;
  own.indptr[new_row + 1] = slot + 1;
}

}  // namespace distgnn
