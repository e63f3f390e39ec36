// The matrix that a built-in layer multiplies by, in one pass over the block.
#include "sparse/entries.h"

namespace distgnn::sparse {

template <class A>
void add_own_entries(const Pattern& pattern, const std::optional<Index>& places, const OwnEntries<A>& own,
                     int threads) {
  check_indptr(pattern);
  own.indptr[0] = 0;
  parallel_ranges(pattern.num_rows, 8, threads, [&](i64 from, i64 to) {
    // Copies, which the compiler can keep in registers: a store to the results might change the originals.
    const OwnEntries<A> rule = own;
    const Index sources = *pattern.cols;
    const std::optional<Index> lookup = places;
    const u64 limit = pattern.num_cols;
    for (i64 row = from; row < to; ++row) {
      const i64 begin = pattern.indptr[row], end = pattern.indptr[row + 1];
      const RowFactors<A> factors = row_factors(rule, row, end - begin);
      for (i64 e = begin; e < end; ++e) {
        const i64 col = sources[e];
        if (u64(col) >= limit) [[unlikely]] EntryReader(pattern).cols(e, e + 1);  // which throws, and names it
        write_entry(rule, factors, e, col, lookup ? (*lookup)[col] : col);
      }
      write_own_entry(rule, factors, end, lookup ? (*lookup)[row] : row);
    }
  });
}

template void add_own_entries(const Pattern&, const std::optional<Index>&, const OwnEntries<float>&, int);
template void add_own_entries(const Pattern&, const std::optional<Index>&, const OwnEntries<double>&, int);

}  // namespace distgnn::sparse
