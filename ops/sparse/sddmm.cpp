// SDDMM. Entries are independent, so threads share them out evenly whatever the rows' lengths.
#include <algorithm>

#include "sparse/entries.h"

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
  parallel_ranges(pattern.entries, a.columns(), threads, [&](i64 from, i64 to) {
    each_window_in(pattern, from, to, [&](EntryReader& entries, i64 begin, i64 end) {
      kernel({end - begin, entries.rows(begin, end), entries.cols(begin, end), a.data, b.data, a.stride, b.stride,
              a.heads, a.width, advance(out, begin * entry_bytes), pattern.indptr != nullptr});
    });
  });
}

}  // namespace distgnn::sparse
