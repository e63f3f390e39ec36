// COO to CSR with sorted columns and repeats added up.
//
// One pass deals the entries into buckets of consecutive rows, few enough for the writes to stream. Each bucket is then
// radix-sorted by row and column within the cache. Both steps are stable, so repeats add up in storage order.
#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "sparse/entries.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kBucketEntries = 8192, kMaxBuckets = 1024;
constexpr int kDigitBits = 11;

int bits_for(i64 size) { return size > 1 ? std::bit_width(u64(size - 1)) : 0; }

// A key is the row within its bucket, above the column.
template <class Key, class A>
class Coalescer {
 public:
  Coalescer(const Pattern& pattern, int row_bits)
      : pattern_(pattern),
        row_bits_(row_bits),
        col_bits_(bits_for(pattern.num_cols)),
        buckets_(divide_up(pattern.num_rows, i64(1) << row_bits)),
        records_(pattern.entries * sizeof(Record)),
        starts_(buckets_ + 1),
        kept_(buckets_ + 1) {}

  i64 run(const A* values, i64* indptr, i64* cols, A* sums, int threads) {
    deal(values, threads);
    parallel_tasks(buckets_, threads, [&](i64 bucket) { kept_[bucket + 1] = sort_and_merge(bucket); });
    std::partial_sum(kept_.begin(), kept_.end(), kept_.begin());
    parallel_tasks(buckets_, threads, [&](i64 bucket) { write(bucket, indptr, cols, sums); });
    return indptr[pattern_.num_rows] = kept_.back();
  }

 private:
  struct Record {
    Key key;
    A value;
  };

  void deal(const A* values, int threads) {
    const i64 parts = std::clamp<i64>(pattern_.entries >> 14, 1, std::max(threads, 1));
    const i64 stride = buckets_ + 8;  // keeps the parts' counters in different cache lines
    const int row_bits = row_bits_, col_bits = col_bits_;
    std::vector<i64> counters(parts * stride);
    parallel_tasks(parts, threads, [&](i64 part) {
      i64* counts = counters.data() + part * stride;
      each_window(pattern_, part, parts, [=](EntryReader& reader, i64 begin, i64 end) {
        const i64* rows = reader.rows(begin, end);
        for (i64 i = 0; i < end - begin; ++i) ++counts[rows[i] >> row_bits];
      });
    });
    for (i64 bucket = 0, total = 0; bucket < buckets_; starts_[++bucket] = total)
      for (i64 part = 0; part < parts; ++part) total += std::exchange(counters[part * stride + bucket], total);

    Record* records = records_.as<Record>();
    parallel_tasks(parts, threads, [&](i64 part) {
      i64* next = counters.data() + part * stride;
      each_window(pattern_, part, parts, [=](EntryReader& reader, i64 begin, i64 end) {
        const i64 *rows = reader.rows(begin, end), *cols = reader.cols(begin, end), mask = (i64(1) << row_bits) - 1;
        for (i64 i = 0; i < end - begin; ++i) {
          Record* slot = records + next[rows[i] >> row_bits]++;
          __builtin_prefetch(slot + 8, 1);
          *slot = {Key((rows[i] & mask) << col_bits | cols[i]), values[begin + i]};
        }
      });
    });
  }

  // Returns how many records are left, at the bucket's start.
  i64 sort_and_merge(i64 bucket) {
    const i64 n = starts_[bucket + 1] - starts_[bucket];
    if (n == 0) return 0;
    const int bits = row_bits_ + col_bits_, passes = divide_up(bits, kDigitBits);
    const Scratch spare(n * sizeof(Record));
    Record *const home = records_.as<Record>() + starts_[bucket], *from = home, *to = spare.as<Record>();
    for (int pass = 0; pass < passes; ++pass, std::swap(from, to)) {
      const int digit_bits = divide_up(bits, passes), shift = pass * digit_bits;
      const Key mask = (1 << digit_bits) - 1;
      i64 next[1 << kDigitBits];
      std::fill_n(next, mask + 1, 0);
      for (i64 i = 0; i < n; ++i) ++next[from[i].key >> shift & mask];
      std::exclusive_scan(next, next + mask + 1, next, i64(0));
      for (i64 i = 0; i < n; ++i) to[next[from[i].key >> shift & mask]++] = from[i];
    }
    i64 kept = 0;
    Record current = from[0];
    for (i64 i = 1; i < n; ++i) {
      if (from[i].key == current.key) current.value += from[i].value;
      else home[kept++] = std::exchange(current, from[i]);
    }
    home[kept] = current;
    return kept + 1;
  }

  void write(i64 bucket, i64* indptr, i64* cols, A* sums) const {
    const Record* records = records_.as<Record>() + starts_[bucket];
    const i64 first = kept_[bucket], n = kept_[bucket + 1] - first, first_row = bucket << row_bits_;
    const i64 rows = std::min(i64(1) << row_bits_, pattern_.num_rows - first_row);
    const int col_bits = col_bits_;
    i64* offsets = indptr + first_row;
    std::fill_n(offsets, rows, first + n);
    for (i64 i = n - 1; i >= 0; --i) offsets[u64(records[i].key) >> col_bits] = first + i;
    for (i64 row = rows - 2; row >= 0; --row) offsets[row] = std::min(offsets[row], offsets[row + 1]);  // empty rows
    for (i64 i = 0; i < n; ++i) {
      cols[first + i] = records[i].key & ((u64(1) << col_bits) - 1);
      sums[first + i] = records[i].value;
    }
  }

  const Pattern& pattern_;
  const int row_bits_, col_bits_;
  const i64 buckets_;
  const Scratch records_;
  std::vector<i64> starts_, kept_;  // each bucket's first record, and its first entry in the result
};

}  // namespace

template <class A>
i64 coalesce(const Pattern& pattern, const A* values, i64* indptr, i64* cols, A* sums, int threads) {
  const i64 buckets = std::clamp<i64>(pattern.entries / kBucketEntries, 1, kMaxBuckets);
  const int row_bits = bits_for(divide_up(pattern.num_rows, buckets)), bits = row_bits + bits_for(pattern.num_cols);
  if (bits > 63) throw std::invalid_argument("the matrix has too many cells for 64-bit keys.");
  prefer_huge_pages(cols, pattern.entries * sizeof(i64));
  prefer_huge_pages(sums, pattern.entries * sizeof(A));
  if (bits <= 32) return Coalescer<u32, A>(pattern, row_bits).run(values, indptr, cols, sums, threads);
  return Coalescer<u64, A>(pattern, row_bits).run(values, indptr, cols, sums, threads);
}

template i64 coalesce(const Pattern&, const float*, i64*, i64*, float*, int);
template i64 coalesce(const Pattern&, const double*, i64*, i64*, double*, int);

}  // namespace distgnn::sparse
