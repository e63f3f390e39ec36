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
  const auto kernel = kernels_for(a.dtype, a.width).dot;
  parallel_ranges(pattern.entries, a.columns(), threads, [&](i64 from, i64 to) {
    EntryReader entries(pattern);
    for (i64 begin = from; begin < to; begin += kWindow) {
      const i64 end = std::min(begin + kWindow, to);
      kernel({end - begin, entries.rows(begin, end), entries.cols(begin, end), a.data, b.data, a.stride, b.stride,
              a.heads, a.width, advance(out, begin * entry_bytes), pattern.indptr != nullptr});
    }
  });
}

}  // namespace distgnn::sparse
