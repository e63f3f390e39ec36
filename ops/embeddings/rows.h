// Reads and updates scattered rows of a table of learned vectors.
#pragma once

#include <span>

#include "common/hash.h"

namespace distgnn {

// `[num_rows, 1 + moments, width]`: each vector is followed by its optimizer's state, so that an update finds all of it
// in one place.
template <class T>
struct RowTable {
  T* data;
  i64 num_rows, moments, width;

  i64 stride() const { return (1 + moments) * width; }
};

// One step of torch's Adam or AdamW for two moments, and of its SGD for fewer.
struct RowStep {
  double scale;  // of the gradients
  double lr;
  double coupled_decay, decoupled_decay;
  double beta1, beta2, eps;  // SGD's momentum is beta1
  i64 step;                  // from 1, for Adam's correction of its bias
};

// Vector i becomes a function of keys[i]: uniform in (-bound, bound), and the same in float and double.
template <class T>
void draw_rows(RowTable<T> table, const u64* keys, float bound, int threads);

// `out` is `[rows.size(), width]`.
template <class T>
void read_rows(RowTable<T> table, std::span<const i64> rows, T* out, int threads);

// `rows` are distinct, and `gradients` is `[rows.size(), width]`.
template <class T>
void update_rows(RowTable<T> table, std::span<const i64> rows, const T* gradients, const RowStep& step, int threads);

}  // namespace distgnn
