#include "sparse/dropout_rule.h"
#include "sparse/runtime.h"
#include "sparse/sparse.h"

namespace distgnn::sparse {

void dropout(const Dense& x, const std::optional<Dense>& gate, const Index& nodes, i64 rows, u64 block_key, u64 site,
             double p, void* out, int threads) {
  const i64 columns = x.columns(), size = size_of(x.dtype);
  if (columns == 0) return;
  prefer_huge_pages(out, rows * columns * size);
  const auto kernel = kernels_for(x.dtype, columns).dropout;
  const u64 key = dropout_key(block_key, site);
  parallel_ranges(rows, columns, threads, [&](i64 from, i64 to) {
    for (i64 row = from; row < to; ++row) {
      kernel({advance(x.data, row * x.stride * size), gate ? advance(gate->data, row * gate->stride * size) : nullptr,
              advance(out, row * columns * size), columns, dropout_row_key(key, nodes[row]), dropout_threshold(p),
              1 / (1 - p)});
    }
  });
}

}  // namespace distgnn::sparse
