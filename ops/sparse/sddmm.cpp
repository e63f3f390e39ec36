// SDDMM. Entries are independent, so threads share them out evenly whatever the rows' lengths,
// unless the rows have an order.
#include <algorithm>

#include "sparse/entries.h"
#include "sparse/ordered_rows.h"

namespace distgnn::sparse {

void sddmm(const Pattern& pattern, const Dense& a, const Dense& b, void* out, int threads) {
  check_indptr(pattern);
  const i64 entry_bytes = a.heads * accumulator_size(a.dtype);
  prefer_huge_pages(out, pattern.entries * entry_bytes);
  if (a.columns() == 0) {
    std::fill_n(static_cast<char*>(out), pattern.entries * entry_bytes, 0);
    return;
  }
  if (b.stride == b.columns())
    prepare_random_reads(b.data, pattern.num_cols, b.stride * size_of(b.dtype), pattern.entries);
  const LaneKernels& choices = kernels_for(a.dtype, a.width);
  const i64 vectors = divide_up(a.width, choices.lanes);
  const bool is_short = a.heads == 1 && vectors <= kMaxDotVectors && choices.short_dot[vectors - 1];
  const auto kernel = is_short ? choices.short_dot[vectors - 1] : choices.dot;
  const auto multiply = [&](i64 begin, i64 end, const i64* rows, const i64* cols) {
    kernel({end - begin, rows, cols, a.data, b.data, a.stride, b.stride, a.heads, a.width,
            advance(out, begin * entry_bytes), pattern.indptr != nullptr});
  };
  const auto multiply_entries = [&](i64 first, i64 last) {
    parallel_ranges(last - first, a.columns(), threads, [&](i64 from, i64 to) {
      each_window_in(pattern, first + from, first + to, [&](EntryReader& entries, i64 begin, i64 end) {
        multiply(begin, end, entries.rows(begin, end), entries.cols(begin, end));
      });
    });
  };
  const auto order = row_order(pattern, b.columns() * size_of(b.dtype), threads);
  if (!order) return multiply_entries(0, pattern.entries);

  const i64* indptr = pattern.indptr;
  const auto announce = [&](i64 row) {
    prefetch_items(a.data, size_of(a.dtype), row * a.stride, row * a.stride + a.columns());
    prefetch_items(out, entry_bytes, indptr[row], indptr[row + 1]);
  };
  parallel_places(*order, threads, [&](i64 from, i64 to) {
    i64 rows[kWindow];
    OrderedRows(pattern, *order).walk(from, to, announce, [&](i64 row, const i64* cols) {
      std::fill_n(rows, indptr[row + 1] - indptr[row], row);
      multiply(indptr[row], indptr[row + 1], rows, cols);
    });
  });
  for (i64 row : rows_longer_than_a_window(pattern)) multiply_entries(indptr[row], indptr[row + 1]);
}

}  // namespace distgnn::sparse
