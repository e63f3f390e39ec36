// SpMM on entries in any order.
//
// Narrow or few rows are updated in place, entry by entry. The entries are cut into parts, each with its own copy of
// the result, and the copies are merged in order; the number of parts follows from the shape alone. Otherwise the
// entries are sorted by row, which costs little beside reading wide rows, and the CSR product does the rest.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "common/prefetch.h"
#include "sparse/entries.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kMaxParts = 32;
constexpr i64 kNarrow = 16;           // columns
constexpr i64 kCachedBytes = 1 << 20;  // what stays near a core
constexpr i64 kCachedEntries = 1 << 21;  // whose arrays stay in the last-level cache

// 0 where sorting is better.
i64 count_parts(const Product& product) {
  const Reduce reduce = product.reductions[0];
  const bool several = product.reductions.size() > 1 || reduce == kVar || reduce == kStd || product.arg;
  if (several || (product.values && product.x.heads > 1)) return 0;
  const i64 entries = product.pattern.entries, rows = product.pattern.num_rows, columns = product.x.columns();
  // Each copy has to be cleared and merged. A second one pays early; more must be small beside the work.
  const i64 by_rows = std::max<i64>(entries / (32 * rows), entries >= 2 * rows ? 2 : 1);
  const i64 by_work = entries * (columns + 8) >> 16, by_memory = 8 * entries / (rows * columns);
  const i64 parts = std::bit_floor(u64(std::min({by_rows, std::max<i64>(by_work, 1), by_memory, kMaxParts})));
  return columns <= kNarrow || (parts > 1 && rows * columns * 4 <= kCachedBytes) ? parts : 0;
}

// Whether scatter_vector can read the caller's arrays as they are.
bool is_plain_vector(const Product& product) {
  const auto& [pattern, values, x, reductions, out, arg] = product;
  const bool segments = !pattern.cols && !values;
  const bool matrix = pattern.cols && pattern.cols->stride == 1 && pattern.cols->wide == pattern.rows.wide && values &&
                      values->entry_stride == 1 && reductions[0] == kSum;
  return x.columns() == 1 && x.stride == 1 && size_of(x.dtype) >= 4 && pattern.rows.stride == 1 && (segments || matrix);
}

// With one column an entry takes a few cycles, and a separate pass to check indices would double that. This checks them
// on the way, and returns false at a bad one. Without Matrix, the message of entry e is x[e].
template <class A, class I, bool Matrix, Reduce R>
bool scatter_vector(const Product& product, i64 from, i64 to, A* acc, i64* counts) {
  const Pattern& pattern = product.pattern;
  const I* rows = static_cast<const I*>(pattern.rows.data);
  const I* cols = Matrix ? static_cast<const I*>(pattern.cols->data) : nullptr;
  const A* x = static_cast<const A*>(product.x.data);
  const A* values = Matrix ? static_cast<const A*>(product.values->data) : nullptr;
  const u64 num_rows = pattern.num_rows, num_cols = pattern.num_cols;
  const auto take = [=](i64 e) __attribute__((always_inline)) {
    const u64 row = rows[e], col = Matrix ? cols[e] : e;
    if (row >= num_rows || (Matrix && col >= num_cols)) [[unlikely]] return false;
    const A message = Matrix ? values[e] * x[col] : R == kMin ? -x[col] : x[col];
    if (R == kSum || R == kMean) acc[row] += message;
    else if (std::isnan(message)) [[unlikely]] acc[row] = message;
    else acc[row] = std::max(acc[row], message);
    if (R != kSum) ++counts[row];
    return true;
  };
  constexpr i64 group = 8, ahead = 128;
  const bool from_memory = pattern.entries > kCachedEntries;
  i64 e = from;
  for (; e + ahead < to; e += group) {
    // The random accesses crowd out the hardware's prefetching of these streams, which are read only once.
    __builtin_prefetch(rows + e + ahead, 0, 0);
    __builtin_prefetch((Matrix ? values : x) + e + ahead, 0, 0);
    if (Matrix) __builtin_prefetch(cols + e + ahead, 0, 0);
    if (from_memory) {  // the streams then push the result out of the cache
#pragma GCC unroll 8
      for (i64 i = 0; i < group; ++i) prefetch(acc, rows[e + kLookahead + i]);
    }
#pragma GCC unroll 8
    for (i64 i = 0; i < group; ++i)
      if (!take(e + i)) return false;
  }
  for (; e < to; ++e)
    if (!take(e)) return false;
  return true;
}

template <class A, class I>
auto choose_scatter_vector(const Product& product) {
  if (product.values) return scatter_vector<A, I, true, kSum>;
  switch (product.reductions[0]) {
    case kSum: return scatter_vector<A, I, false, kSum>;
    case kMean: return scatter_vector<A, I, false, kMean>;
    case kMax: return scatter_vector<A, I, false, kMax>;
    default: return scatter_vector<A, I, false, kMin>;
  }
}

template <class A>
class Scatter {
 public:
  Scatter(const Product& product, i64 parts)
      : product_(product),
        reduce_(product.reductions[0]),
        parts_(parts),
        rows_(product.pattern.num_rows),
        columns_(product.x.columns()),
        part_size_(divide_up(rows_ * columns_, 16) * 16),
        in_place_(size_of(product.x.dtype) == sizeof(A)),
        acc_((parts - in_place_) * part_size_ * sizeof(A)),
        counts_(reduce_ == kSum ? 0 : parts * rows_ * sizeof(i64)) {}

  void run(int threads) {
    parallel_tasks(parts_, threads, [&](i64 part) { scatter(part); });
    if (reduce_ == kSum && (parts_ - 1) * part_size_ * i64(sizeof(A)) < kCachedBytes / 16) merge(0, rows_);
    else parallel_ranges(rows_, parts_ * columns_, threads, [&](i64 from, i64 to) { merge(from, to); });
  }

 private:
  bool extreme() const { return reduce_ == kMax || reduce_ == kMin; }

  A* copy_of(i64 part) const {
    return in_place_ && part == 0 ? static_cast<A*>(product_.out) : acc_.as<A>() + (part - in_place_) * part_size_;
  }

  void scatter(i64 part) {
    const Pattern& pattern = product_.pattern;
    const Dense& x = product_.x;
    A* acc = copy_of(part);
    if (extreme()) std::fill_n(acc, rows_ * columns_, -std::numeric_limits<A>::infinity());
    else std::fill_n(acc, rows_ * columns_, A(0));
    i64* counts = reduce_ == kSum ? nullptr : counts_.as<i64>() + part * rows_;
    if (counts) std::fill_n(counts, rows_, 0);

    const i64 share = divide_up(pattern.entries, parts_);
    const i64 from = part * share, to = std::min(pattern.entries, from + share);
    if (is_plain_vector(product_)) {
      const auto kernel = (pattern.rows.wide ? choose_scatter_vector<A, i64> : choose_scatter_vector<A, i32>)(product_);
      if (kernel(product_, from, to, acc, counts)) return;  // or else the reader below names the bad index
    }

    const bool prefetch = (rows_ + (pattern.cols ? pattern.num_cols : 0)) * columns_ * i64(sizeof(A)) > kCachedBytes;
    const auto kernel = kernels_for(x.dtype, columns_).scatter;
    WeightReader weights(product_);
    each_window_in(pattern, from, to, [&](EntryReader& entries, i64 begin, i64 end) {
      weights.read(begin, end);
      kernel({end - begin, entries.rows(begin, end), entries.cols(begin, end), weights.of_head(0), x.data, x.stride,
              columns_, acc, counts, reduce_, prefetch});
    });
  }

  void merge(i64 from, i64 to) {
    A* total = copy_of(0) + from * columns_;
    const i64 n = (to - from) * columns_;
    for (i64 part = 1; part < parts_; ++part) {
      const A* other = copy_of(part) + from * columns_;
      if (!extreme()) for (i64 i = 0; i < n; ++i) total[i] += other[i];
      else for (i64 i = 0; i < n; ++i) total[i] = other[i] > total[i] || std::isnan(other[i]) ? other[i] : total[i];
    }
    for (i64 row = from; row < to && reduce_ != kSum; ++row) {
      i64 count = 0;
      for (i64 part = 0; part < parts_; ++part) count += counts_.as<i64>()[part * rows_ + row];
      const A divisor = reduce_ == kMean ? count : reduce_ == kMin ? -1 : 1;
      A* results = total + (row - from) * columns_;
      for (i64 c = 0; c < columns_; ++c) results[c] = count ? results[c] / divisor : 0;
    }
    if (in_place_) return;
    const Dtype dtype = product_.x.dtype;
    void* out = advance(product_.out, from * columns_ * size_of(dtype));
    kernels().by_dtype[static_cast<int>(dtype)].round(total, out, n);
  }

  const Product& product_;
  const Reduce reduce_;
  const i64 parts_, rows_, columns_, part_size_;
  const bool in_place_;  // the first part's copy is the result itself
  const Scratch acc_, counts_;
};

template <class Position>
void sort_and_multiply(const Product& product, int threads) {
  const Scratch indptr((product.pattern.num_rows + 1) * sizeof(i64)), order(product.pattern.entries * sizeof(Position));
  sort_rows(product.pattern, indptr.as<i64>(), order.as<Position>(), threads);
  Product sorted = product;
  sorted.pattern.indptr = indptr.as<i64>();
  spmm_csr(sorted, Index{order.as(), 1, sizeof(Position) == 8}, threads);
}

}  // namespace

void spmm_coo(const Product& product, int threads) {
  const i64 size = product.pattern.num_rows * product.x.columns(), parts = size ? count_parts(product) : 0;
  if (parts == 0) {
    const bool narrow = product.pattern.entries <= std::numeric_limits<i32>::max();
    return narrow ? sort_and_multiply<i32>(product, threads) : sort_and_multiply<i64>(product, threads);
  }
  prefer_huge_pages(product.out, size * size_of(product.x.dtype));
  if (product.x.dtype == Dtype::f64) Scatter<double>(product, parts).run(threads);
  else Scatter<float>(product, parts).run(threads);
}

}  // namespace distgnn::sparse
