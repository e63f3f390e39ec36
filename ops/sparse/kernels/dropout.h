// Keyed dropout of one row.
#pragma once

#include "sparse/dropout_rule.h"
#include "sparse/kernels/vec.h"

namespace distgnn::sparse {
namespace {

template <class T, int L>
void dropout(const DropoutRow& given) {
  using A = Acc<T>;
  using V = Vec<A, L>;
  constexpr i64 chunk = 256;
  const DropoutRow row = given;  // stores to out cannot alias a local
  const T *x = static_cast<const T*>(row.x), *gate = static_cast<const T*>(row.gate);
  const A scale = row.scale;

  for (i64 next = 0; next < row.width; next += chunk) {
    // A ragged end overlaps what came before it, which is harmless: out is not x.
    const i64 begin = next + L <= row.width ? next : row.width - L;
    const int n = row.width - begin < chunk ? row.width - begin : chunk;
    A factors[chunk];
    for (int i = 0; i < n; ++i) factors[i] = dropout_keeps(row.row_key, u32(begin) + i, row.threshold) ? scale : 0;
    for (int step = 0; step < n; step += L) {
      const int i = step + L <= n ? step : n - L;
      const V factor = load<L>(factors + i);
      V v = factor == 0 ? V{} : load<L>(x + begin + i) * factor;
      if (gate) v = load<L>(gate + begin + i) <= 0 ? V{} : v;
      store<L>(static_cast<T*>(row.out) + begin + i, v);
    }
  }
}

}  // namespace
}  // namespace distgnn::sparse
