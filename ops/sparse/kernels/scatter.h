// Reductions over entries in any order, into rows of accumulators.
#pragma once

#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

// Width is 0 where it is known only at run time.
template <class T, int L, bool Extreme, int Width>
DISTGNN_INLINE void scatter_entries(const ScatterRun& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  const ScatterRun run = given;  // stores to acc cannot alias a local
  const T* x = static_cast<const T*>(run.x);
  const A* weights = static_cast<const A*>(run.weights);
  A* acc = static_cast<A*>(run.acc);
  const i64 width = Width ? Width : run.width, last = width - L;
  const A sign = run.reduce == kMin ? -1 : 1;

  for (i64 e = 0; e < run.entries; ++e) {
    if (run.prefetch) {
      prefetch(x + run.cols[e + kLookahead] * run.x_stride, width * sizeof(T));
      prefetch(acc + run.rows[e + kLookahead] * width, width * sizeof(A));
    }
    const T* source = x + run.cols[e] * run.x_stride;
    A* target = acc + run.rows[e] * width;
    const V weight = splat<V>(Extreme ? weights[e] * sign : weights[e]);
    const auto updated = [&](i64 c) __attribute__((always_inline)) {
      const V v = load<L>(source + c), old = load<L>(target + c);
      return Extreme ? larger(old, v * weight) : multiply_add(v, weight, old);
    };
    // The last vector may overlap the one before it, so it is read before that one is written.
    const V tail = updated(last);
    for (i64 c = 0; c < last; c += L) store<L>(target + c, updated(c));
    store<L>(target + last, tail);
  }
  if (run.counts)
    for (i64 e = 0; e < run.entries; ++e) ++run.counts[run.rows[e]];
}

template <class T, int L>
void scatter(const ScatterRun& run) {
  const bool extreme = run.reduce == kMax || run.reduce == kMin;
  if (run.width == L) {
    if (extreme) scatter_entries<T, L, true, L>(run);
    else scatter_entries<T, L, false, L>(run);
  } else {
    if (extreme) scatter_entries<T, L, true, 0>(run);
    else scatter_entries<T, L, false, 0>(run);
  }
}

}  // namespace
}  // namespace distgnn::sparse
