// Kernels with a thread for each entry or row: conversions between CSR and COO, and the last step of a softmax.
#include "cuda/matrix.h"

namespace distgnn {

// Each entry's row. From COO this is a copy in which every index is in range.
template <class Row>
__global__ void __launch_bounds__(kBlock) entry_rows(Pattern pattern, Row* rows) {
  pattern.check_offsets();
  const i64 entry = thread_id();
  if (entry < pattern.entries) rows[entry] = Row(pattern.row_of(entry));
}

// indptr[r] is how many of the sorted rows are below r.
template <class Row>
__global__ void __launch_bounds__(kBlock) row_offsets(const Row* sorted, i64 entries, i64 num_rows, i64* indptr) {
  const i64 row = thread_id();
  if (row > num_rows) return;
  i64 low = 0, high = entries;
  while (low < high) {
    const i64 middle = (low + high) >> 1;
    if (sorted[middle] < row) low = middle + 1;
    else high = middle;
  }
  indptr[row] = low;
}

// summary is [rows, 2, heads]: each row's top score, and its sum of exp(score - top).
template <class A>
__global__ void __launch_bounds__(kBlock)
    normalize(Pattern pattern, Dense<A> scores, const A* summary, i64 heads, A* out) {
  const i64 i = thread_id(), entry = i / heads, head = i - entry * heads;
  if (entry >= pattern.entries) return;
  const A* of_row = summary + pattern.row_of(entry) * 2 * heads + head;
  const A top = of_row[0], total = of_row[heads];
  out[i] = total == 0 ? 0 : exp(scores.data[entry * scores.stride + head] - top) / total;
}

}  // namespace distgnn
