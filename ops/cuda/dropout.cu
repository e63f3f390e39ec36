// Keyed dropout, by the rule that the CPU uses. A thread takes V neighbouring columns.
#include "cuda/matrix.h"
#include "sparse/dropout_rule.h"

namespace distgnn {

template <class T, int V>
__global__ void __launch_bounds__(kBlock) dropout(Dense<T> x, Dense<T> gate, Index nodes, i64 rows, i64 width,
                                                  u64 block_key, u64 site, double p, double scale, T* out) {
  const i64 packs = width / V, row = thread_id() / packs, column = (thread_id() - row * packs) * V;
  if (row >= rows) return;
  const Pack<T, V> given = load<V>(x.data + row * x.stride + column);
  const Pack<T, V> gates = gate.data ? load<V>(gate.data + row * gate.stride + column) : given;
  const u64 row_key = dropout_row_key(dropout_key(block_key, site), nodes[row]);
  const u32 threshold = dropout_threshold(p);
  Pack<T, V> result;
#pragma unroll
  for (int v = 0; v < V; ++v) {
    const bool closed = gate.data && widen(gates.at[v]) <= 0;
    const bool kept = dropout_keeps(row_key, u32(column + v), threshold) && !closed;
    result.at[v] = narrow<T>(kept ? widen(given.at[v]) * Acc<T>(scale) : 0);
  }
  store(out + row * width + column, result);
}

}  // namespace distgnn
