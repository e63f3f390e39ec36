#include "sparse/entries.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>
#include <string>

namespace distgnn::sparse {
namespace {

using std::to_string;

template <class A>
constexpr std::array<A, kWindow> kOnes = [] {
  std::array<A, kWindow> ones;
  ones.fill(1);
  return ones;
}();

[[noreturn]] void throw_out_of_range(const char* axis, const i64* indices, i64 limit, i64 begin,
                                     const std::optional<Index>& order) {
  i64 i = 0;
  while (indices[i] >= 0 && indices[i] < limit) ++i;
  throw std::out_of_range("entry " + to_string(order ? (*order)[begin + i] : begin + i) + " has " + axis + " index " +
                          to_string(indices[i]) + ", but there are " + to_string(limit) + " " + axis +
                          "s. Indices count from 0 and must be below that size.");
}

// Reads `wanted` indices, of which the array has the first `n`; the rest are 0.
const i64* read(const Index& index, const std::optional<Index>& order, i64 begin, i64 n, i64 wanted, i64 limit,
                const char* axis, i64* buffer) {
  const bool plain = !order && index.stride == 1;
  const i64* indices = buffer;
  bool valid;
  if (plain && !index.wide) {
    valid = kernels().widen(static_cast<const i32*>(index.data) + begin, n, limit, buffer);
  } else {
    if (plain && n == wanted) indices = static_cast<const i64*>(index.data) + begin;
    else if (index.stride == 0 && n > 0) std::fill_n(buffer, n, index[0]);
    else if (order) for (i64 i = 0; i < n; ++i) buffer[i] = index[(*order)[begin + i]];
    else for (i64 i = 0; i < n; ++i) buffer[i] = index[begin + i];
    valid = kernels().in_range(indices, n, limit);
  }
  if (!valid) throw_out_of_range(axis, indices, limit, begin, order);
  std::fill(buffer + n, buffer + wanted, 0);
  return indices;
}

}  // namespace

void check_indptr(const Pattern& pattern) {
  const i64* indptr = pattern.indptr;
  if (!indptr) return;
  const i64 rows = pattern.num_rows;
  if (indptr[0] != 0 || indptr[rows] != pattern.entries)
    throw std::invalid_argument("row offsets run from " + to_string(indptr[0]) + " to " + to_string(indptr[rows]) +
                                ", but must run from 0 to the number of entries, " + to_string(pattern.entries) + ".");
  u64 signs = 0;
  for (i64 row = 0; row < rows; ++row) signs |= u64(indptr[row + 1]) | (u64(indptr[row + 1]) - u64(indptr[row]));
  if (signs >> 63 == 0) return;
  const i64* fall = std::is_sorted_until(indptr, indptr + rows + 1);
  throw std::invalid_argument("row offsets fall from " + to_string(fall[-1]) + " to " + to_string(fall[0]) +
                              " at row " + to_string(fall - indptr - 1) + ", but no row can have a negative length.");
}

const i64* EntryReader::rows(i64 begin, i64 end) {
  const i64 wanted = end - begin + kLookahead, n = std::min(wanted, pattern_.entries - begin);
  const i64* indptr = pattern_.indptr;
  if (!indptr) return read(pattern_.rows, order_, begin, n, wanted, pattern_.num_rows, "row", rows_);

  if (row_ == 0 || indptr[row_] > begin)
    row_ = std::upper_bound(indptr, indptr + pattern_.num_rows, begin) - indptr - 1;
  while (indptr[row_ + 1] <= begin && n > 0) ++row_;
  for (i64 row = row_, filled = 0; filled < n; ++row) {
    const i64 stop = std::min(indptr[row + 1] - begin, n);
    // Eight at a time, overshooting, so that a short row costs no mispredicted branch.
    do std::fill_n(rows_ + filled, 8, row);
    while ((filled += 8) < stop);
    filled = stop;
  }
  std::fill(rows_ + n, rows_ + wanted, 0);
  return rows_;
}

const i64* EntryReader::cols(i64 begin, i64 end) {
  const i64 wanted = end - begin + kLookahead, n = std::min(wanted, pattern_.entries - begin);
  if (pattern_.cols) return read(*pattern_.cols, order_, begin, n, wanted, pattern_.num_cols, "column", cols_);
  if (order_) return read(*order_, std::nullopt, begin, n, wanted, pattern_.entries, "column", cols_);
  std::iota(cols_, cols_ + n, begin);
  std::fill(cols_ + n, cols_ + wanted, 0);
  return cols_;
}

void EntryReader::copy_cols(i64 begin, i64 end, i64* out) const {
  const i64 n = end - begin;
  const i64* cols = read(*pattern_.cols, order_, begin, n, n, pattern_.num_cols, "column", out);
  if (cols != out) std::copy_n(cols, n, out);
}

WeightReader::WeightReader(const Product& product, const std::optional<Index>& order)
    : product_(product),
      order_(order),
      head_bytes_(product.values ? kWindow * accumulator_size(product.x.dtype) : 0),
      buffer_(product.x.heads * head_bytes_),
      window_(product.x.dtype == Dtype::f64 ? static_cast<const void*>(kOnes<double>.data()) : kOnes<float>.data()) {}

void WeightReader::read(i64 begin, i64 end) {
  if (product_.values) product_.x.dtype == Dtype::f64 ? gather<double>(begin, end) : gather<float>(begin, end);
}

template <class A>
void WeightReader::gather(i64 begin, i64 end) {
  const auto [data, entry_stride, head_stride] = *product_.values;
  const A* values = static_cast<const A*>(data);
  if (!order_ && product_.x.heads == 1 && entry_stride == 1) {
    window_ = values + begin;
    return;
  }
  for (i64 head = 0; head < product_.x.heads; ++head) {
    A* out = buffer_.as<A>() + head * kWindow;
    for (i64 e = begin; e < end; ++e) *out++ = values[(order_ ? (*order_)[e] : e) * entry_stride + head * head_stride];
  }
  window_ = buffer_.as();
}

template <class Row>
void expand_rows(const Pattern& pattern, Row* rows, int threads) {
  check_indptr(pattern);
  prefer_huge_pages(rows, pattern.entries * sizeof(Row));
  parallel_ranges(pattern.entries, 0, threads, [&](i64 from, i64 to) {
    each_window_in(pattern, from, to, [rows](EntryReader& reader, i64 begin, i64 end) {
      std::copy_n(reader.rows(begin, end), end - begin, rows + begin);
    });
  });
}

template void expand_rows(const Pattern&, i32*, int);
template void expand_rows(const Pattern&, i64*, int);

}  // namespace distgnn::sparse
