#include "embeddings/rows.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "common/pool.h"
#include "graph/csc.h"

namespace distgnn {
namespace {

constexpr i64 kGrain = 2048, kRowsAhead = 8;

// Calls visit(i, row's address). A large table is scattered over gigabytes, so the first `count` numbers of a later
// row are fetched meanwhile.
template <class T, class Visit>
void for_rows(RowTable<T> table, std::span<const i64> rows, i64 count, int threads, const Visit& visit) {
  for (const i64 row : rows) check_range("row", row, table.num_rows);
  parallel_ranges(threads, std::ssize(rows), kGrain, [&](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      const i64 later = rows[std::min(i + kRowsAhead, end - 1)] * table.stride();
      for (i64 j = 0; j < count; j += 64 / sizeof(T)) prefetch(table.data, later + j);
      visit(i, table.data + rows[i] * table.stride());
    }
  });
}

// Arithmetic on subnormal numbers is many times slower, and the moments of a row without gradient decay into them.
template <class T>
T flushed(T x) {
  return std::abs(x) < std::numeric_limits<T>::min() * 1024 ? 0 : x;
}

}  // namespace

template <class T>
void draw_rows(RowTable<T> table, const u64* keys, float bound, int threads) {
  parallel_ranges(threads, table.num_rows, kGrain, [=](i64 begin, i64 end) {
    for (i64 i = begin; i < end; ++i) {
      T* vector = table.data + i * table.stride();
      const u64 key = keys[i];
      for (i64 j = 0; j < table.width; ++j) {
        vector[j] = static_cast<float>(static_cast<i32>(draw32(key, j))) * 0x1p-31f * bound;
      }
    }
  });
}

template <class T>
void read_rows(RowTable<T> table, std::span<const i64> rows, T* out, int threads) {
  const i64 width = table.width;
  const auto copy = [=](i64 i, const T* row) { std::memcpy(out + i * width, row, width * sizeof(T)); };
  for_rows(table, rows, width, threads, copy);
}

template <class T>
void update_rows(RowTable<T> table, std::span<const i64> rows, const T* gradients, const RowStep& step, int threads) {
  const i64 width = table.width;
  const T scale = step.scale, lr = step.lr, decay = step.coupled_decay, kept = 1 - step.lr * step.decoupled_decay;
  const T beta1 = step.beta1, beta2 = step.beta2, rest1 = 1 - step.beta1, rest2 = 1 - step.beta2, eps = step.eps;
  const auto update = [&](const auto& rule) {
    for_rows(table, rows, table.stride(), threads, [&](i64 i, T* row) { rule(row, gradients + i * width); });
  };

  if (table.moments == 0) {
    update([=](T* __restrict row, const T* __restrict gradient) {
      for (i64 j = 0; j < width; ++j) row[j] -= lr * (scale * gradient[j] + decay * row[j]);
    });
  } else if (table.moments == 1) {
    update([=](T* __restrict row, const T* __restrict gradient) {
      for (i64 j = 0; j < width; ++j) {
        const T velocity = flushed(beta1 * row[width + j] + scale * gradient[j] + decay * row[j]);
        row[width + j] = velocity;
        row[j] -= lr * velocity;
      }
    });
  } else {
    const T rate = step.lr / (1 - std::pow(step.beta1, step.step));
    const T correction = 1 / std::sqrt(1 - std::pow(step.beta2, step.step));
    update([=](T* __restrict row, const T* __restrict gradient) {
      T* __restrict means = row + width;
      T* __restrict squares = row + 2 * width;
      for (i64 j = 0; j < width; ++j) {
        const T g = scale * gradient[j] + decay * row[j];
        means[j] = flushed(beta1 * means[j] + rest1 * g);
        squares[j] = flushed(beta2 * squares[j] + rest2 * g * g);
        row[j] = kept * row[j] - rate * means[j] / (std::sqrt(squares[j]) * correction + eps);
      }
    });
  }
}

#define DISTGNN_ROWS(T)                                                \
  template void draw_rows(RowTable<T>, const u64*, float, int);        \
  template void read_rows(RowTable<T>, std::span<const i64>, T*, int); \
  template void update_rows(RowTable<T>, std::span<const i64>, const T*, const RowStep&, int);
DISTGNN_ROWS(float)
DISTGNN_ROWS(double)

}  // namespace distgnn
