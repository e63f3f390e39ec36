// A parallel counting sort. It is stable, so its result is the same however the entries are shared out.
#include <algorithm>
#include <utility>

#include "sparse/entries.h"

namespace distgnn::sparse {

template <class Position>
void sort_rows(const Pattern& pattern, i64* indptr, Position* order, int threads) {
  const i64 entries = pattern.entries, rows = pattern.num_rows;
  // Each part has a counter per row, so there are no more parts than keeps those in proportion to the entries.
  const i64 parts = std::clamp<i64>(std::min(entries >> 14, 2 * entries / (rows + 1)), 1, std::max(threads, 1));
  const i64 padded = divide_up(rows, 16) * 16;
  const Scratch counters(parts * padded * sizeof(Position));
  prefer_huge_pages(order, entries * sizeof(Position));

  parallel_tasks(parts, threads, [&](i64 part) {
    Position* counts = counters.as<Position>() + part * padded;
    std::fill_n(counts, rows, 0);
    each_window(pattern, part, parts, [counts](EntryReader& reader, i64 begin, i64 end) {
      const i64* keys = reader.rows(begin, end);
      for (i64 i = 0; i < end - begin; ++i) ++counts[keys[i]];
    });
  });

  i64 total = 0;
  for (i64 row = 0; row < rows; ++row) {
    indptr[row] = total;
    for (i64 part = 0; part < parts; ++part)
      total += std::exchange(counters.as<Position>()[part * padded + row], total);
  }
  indptr[rows] = total;

  parallel_tasks(parts, threads, [&](i64 part) {
    Position* next = counters.as<Position>() + part * padded;
    each_window(pattern, part, parts, [next, order](EntryReader& reader, i64 begin, i64 end) {
      const i64* keys = reader.rows(begin, end);
      for (i64 i = 0; i < end - begin; ++i) {
        __builtin_prefetch(next + keys[i + kLookahead], 1);
        __builtin_prefetch(order + next[keys[i + kLookahead / 2]], 1);
        order[next[keys[i]]++] = begin + i;
      }
    });
  });
}

template void sort_rows(const Pattern&, i64*, i32*, int);
template void sort_rows(const Pattern&, i64*, i64*, int);

}  // namespace distgnn::sparse
