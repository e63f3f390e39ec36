// The sum or mean of a CSR product with a few columns.
//
// An entry then takes a few cycles, as long as spmm_csr spends on widening and checking its index. So this reads the
// caller's arrays as they are, and checks them on the way. Here too a row's result depends on its own entries alone.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <ranges>
#include <utility>

#include "common/prefetch.h"
#include "sparse/runtime.h"
#include "sparse/sparse.h"

namespace distgnn::sparse {
namespace {

constexpr i64 kCachedBytes = 2 << 20;  // a larger x is worth prefetching
constexpr i64 kStreamAhead = 256;      // entries

// Not std::conditional_t: GCC drops the attribute of a dependent typedef that is passed to a template.
template <class A, int Lanes> struct VectorOf { typedef A type __attribute__((vector_size(Lanes * sizeof(A)))); };
template <class A> struct VectorOf<A, 1> { using type = A; };

// A row of x or of the result, in as many 16-byte vectors as it takes.
template <class A, int Width>
struct Row {
  static constexpr int kLanes = std::min<int>(16 / sizeof(A), std::bit_floor(unsigned(Width)));
  static constexpr int kVectors = divide_up(Width, kLanes);
  using Vector = typename VectorOf<A, kLanes>::type;
  static_assert(sizeof(Vector) == kLanes * sizeof(A));

  // The last vector of a ragged width overlaps the one before it.
  static constexpr int start(int v) { return std::min(v * kLanes, Width - kLanes); }

  void add(A weight, const A* source) {
    for (int v = 0; v < kVectors; ++v) {
      Vector part;
      std::memcpy(&part, source + start(v), sizeof part);
      vectors[v] += part * weight;
    }
  }

  void store_sum(const Row& other, A* out) const {
    for (int v = 0; v < kVectors; ++v) {
      const Vector sum = vectors[v] + other.vectors[v];
      std::memcpy(out + start(v), &sum, sizeof sum);
    }
  }

  Vector vectors[kVectors] = {};
};

// The rows longer than a window, which are left for a second pass.
struct LongRows {
  __attribute__((noinline)) void add(i64 row) {
    const std::lock_guard guard(lock);
    rows.push_back(row);
  }

  std::mutex lock;
  std::vector<i64> rows;
};

// The functions that return a bool return false at a bad index or offset.
template <class A, class I, int Width>
class NarrowProduct {
 public:
  NarrowProduct(const Product& product, const Index& offsets)
      : offsets_(offsets),
        cols_(static_cast<const I*>(product.pattern.cols->data)),
        values_(product.values ? static_cast<const A*>(product.values->data) : &kOne),
        x_(static_cast<const A*>(product.x.data)),
        out_(static_cast<A*>(product.out)),
        num_rows_(product.pattern.num_rows),
        num_cols_(product.pattern.num_cols),
        entries_(product.pattern.entries),
        value_stride_(product.values ? product.values->entry_stride : 0),
        x_stride_(product.x.stride),
        mean_(product.reductions[0] == kMean) {}

  bool run(int threads) const {
    if (offsets_[0] != 0 || offsets_[num_rows_] != entries_) return false;
    std::atomic<bool> valid{true};
    LongRows long_rows;
    const bool contiguous = x_stride_ == Width && (value_stride_ == 0 || value_stride_ == 1);
    const bool near = contiguous && num_cols_ * Width * i64(sizeof(A)) <= kCachedBytes;
    parallel_ranges(entries_ + num_rows_, Width, threads, [&](i64 from, i64 to) {
      const auto reduce = !near           ? reduce_short_rows<false, kAnyStride>
                          : value_stride_ ? reduce_short_rows<true, 1>
                                          : reduce_short_rows<true, 0>;
      if (!reduce(*this, row_at(from), row_at(to), long_rows)) valid = false;
    });
    return valid && (long_rows.rows.empty() || reduce_long_rows(long_rows.rows, threads));
  }

 private:
  static constexpr A kOne = 1;
  static constexpr i64 kAnyStride = -1;

  // The first row at or after `position`, where each row and each entry counts one. However wrong the offsets are, the
  // ranges between consecutive positions leave out no row.
  i64 row_at(i64 position) const {
    if (position == 0) return 0;
    if (position == entries_ + num_rows_) return num_rows_;
    const auto before = [&](i64 row) { return offsets_[row] < position - row; };
    const auto rows = std::views::iota(i64(0), num_rows_);
    return std::ranges::partition_point(rows, before) - rows.begin();
  }

  // Near says that x is contiguous and stays in the cache.
  template <bool Near, i64 ValueStride>
  __attribute__((always_inline)) bool sum_entries(i64 e, i64 end, A* out) const {
    const i64 stride = Near ? Width : x_stride_, value_stride = ValueStride == kAnyStride ? value_stride_ : ValueStride;
    const auto add = [&](i64 entry, Row<A, Width>& sum) __attribute__((always_inline)) {
      if (!Near) prefetch(x_, u64(cols_[std::min(entry + kLookahead, entries_ - 1)]) * stride);
      const i64 col = cols_[entry];
      if (u64(col) >= u64(num_cols_)) [[unlikely]] return false;
      sum.add(values_[entry * value_stride], x_ + col * stride);
      return true;
    };
    Row<A, Width> even, odd;  // two chains hide the latency of an addition
    for (; e + 3 < end; e += 4)
      if (!add(e, even) || !add(e + 1, odd) || !add(e + 2, even) || !add(e + 3, odd)) return false;
    if (e + 1 < end) {
      if (!add(e, even) || !add(e + 1, odd)) return false;
      e += 2;
    }
    if (e < end && !add(e, even)) return false;
    even.store_sum(odd, out);
    return true;
  }

  template <bool Near, i64 ValueStride>
  static bool reduce_short_rows(const NarrowProduct& given, i64 first, i64 last, LongRows& long_rows) {
    const NarrowProduct product = given;  // stores to the result cannot alias a local
    const Index offsets{product.offsets_.data, 1, product.offsets_.wide};
    i64 end = offsets[first];
    if (u64(end) > u64(product.entries_)) return false;
    for (i64 row = first; row < last; ++row) {
      const i64 begin = std::exchange(end, offsets[row + 1]);
      if (u64(end) > u64(product.entries_)) [[unlikely]] return false;
      if (u64(end - begin) > u64(kWindow)) [[unlikely]] {
        if (end < begin) return false;
        long_rows.add(row);
        continue;
      }
      // The random reads crowd out the hardware's prefetching of these streams.
      prefetch(product.cols_, begin + kStreamAhead);
      prefetch(product.values_, (begin + kStreamAhead) * product.value_stride_);
      A* out = product.out_ + row * Width;
      if (!product.template sum_entries<Near, ValueStride>(begin, end, out)) return false;
      if (product.mean_ && end > begin)
        for (int c = 0; c < Width; ++c) out[c] /= A(end - begin);
    }
    return true;
  }

  // In pieces of a window, counted from the row's start, which are added up in float64.
  bool reduce_long_rows(const std::vector<i64>& rows, int threads) const {
    std::vector<std::pair<i64, i64>> pieces;
    for (i64 row : rows)
      for (i64 begin = offsets_[row], end = offsets_[row + 1]; begin < end; begin += kWindow)
        pieces.emplace_back(begin, std::min(begin + kWindow, end));
    std::vector<A> sums(pieces.size() * Width);
    std::atomic<bool> valid{true};
    parallel_ranges(pieces.size(), kWindow * (Width + 8), threads, [&](i64 from, i64 to) {
      for (i64 i = from; i < to; ++i)
        if (!sum_entries<false, kAnyStride>(pieces[i].first, pieces[i].second, &sums[i * Width])) valid = false;
    });
    const A* next = sums.data();
    for (i64 row : rows) {
      const i64 length = offsets_[row + 1] - offsets_[row];
      double total[Width] = {};
      for (i64 seen = 0; seen < length; seen += kWindow)
        for (int c = 0; c < Width; ++c) total[c] += *next++;
      for (int c = 0; c < Width; ++c) out_[row * Width + c] = mean_ ? total[c] / length : total[c];
    }
    return valid;
  }

  const Index offsets_;
  const I* const cols_;
  const A *const values_, *const x_;
  A* const out_;
  const i64 num_rows_, num_cols_, entries_, value_stride_, x_stride_;
  const bool mean_;
};

// Rows of a cache line or more gain from spmm_csr's wider vectors.
template <class A, int Width = 64 / sizeof(A) - 1>
bool multiply(const Product& product, const Index& offsets, int threads) {
  if constexpr (Width == 0) {
    return false;
  } else {
    if (product.x.columns() != Width) return multiply<A, Width - 1>(product, offsets, threads);
    if (product.pattern.cols->wide) return NarrowProduct<A, i64, Width>(product, offsets).run(threads);
    return NarrowProduct<A, i32, Width>(product, offsets).run(threads);
  }
}

}  // namespace

bool spmm_narrow(const Product& product, const Index& offsets, int threads) {
  const auto& [pattern, values, x, reductions, out, arg] = product;
  const bool one_sum = reductions.size() == 1 && (reductions[0] == kSum || reductions[0] == kMean);
  const bool contiguous = offsets.stride == 1 && pattern.cols && pattern.cols->stride == 1;
  if (!one_sum || !contiguous || (values && x.heads != 1)) return false;
  if (x.dtype == Dtype::f64) return multiply<double>(product, offsets, threads);
  return x.dtype == Dtype::f32 && multiply<float>(product, offsets, threads);
}

}  // namespace distgnn::sparse
