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
  const i64 share = divide_up(entries, parts), padded = divide_up(rows, 16) * 16;
  const Scratch counters(parts * padded * sizeof(Position));
  prefer_huge_pages(order, entries * sizeof(Position));

  const auto each_window = [&](i64 part, auto visit) {
    EntryReader reader(pattern);
    const i64 to = std::min(entries, (part + 1) * share);
    for (i64 begin = part * share; begin < to; begin += kWindow) {
      const i64 end = std::min(begin + kWindow, to);
      visit(reader.rows(begin, end), begin, end - begin);
    }
  };

  parallel_tasks(parts, threads, [&](i64 part) {
    Position* counts = counters.as<Position>() + part * padded;
    std::fill_n(counts, rows, 0);
    each_window(part, [counts](const i64* keys, i64, i64 n) {
      for (i64 i = 0; i < n; ++i) ++counts[keys[i]];
    });
  });

  i64 total = 0;
  for (i64 row = 0; row < rows; ++row) {
    indptr[row] = total;
    for (i64 part = 0; part < parts; ++part) total += std::exchange(counters.as<Position>()[part * padded + row], total);
  }
  indptr[rows] = total;

  parallel_tasks(parts, threads, [&](i64 part) {
    Position* next = counters.as<Position>() + part * padded;
    each_window(part, [next, order](const i64* keys, i64 begin, i64 n) {
      for (i64 i = 0; i < n; ++i) {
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
