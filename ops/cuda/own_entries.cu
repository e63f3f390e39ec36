// The matrix that a built-in layer multiplies by. A thread takes an entry of the block, or else a row's own entry.
#include "cuda/matrix.h"
#include "sparse/own_entries_rule.h"

namespace distgnn {

// The pattern is CSR, with no more rows than columns. Column c becomes places[c], which is not checked.
template <class A>
__global__ void __launch_bounds__(kBlock) own_entries(Pattern pattern, Index places, OwnEntries<A> own) {
  const i64 item = thread_id();
  if (item == 0) own.indptr[0] = 0;
  if (item >= pattern.entries + pattern.num_rows) return;
  const bool is_own = item >= pattern.entries;
  const i64 row = is_own ? item - pattern.entries : pattern.row_of(item);
  const Span span = pattern.span_of(row);
  const RowFactors<A> factors = row_factors(own, row, span.end - span.begin);
  if (is_own) {
    write_own_entry(own, factors, span.end, places[row]);
  } else {
    const i64 col = pattern.column_of(item);
    write_entry(own, factors, item, col, places[col]);
  }
}

}  // namespace distgnn
