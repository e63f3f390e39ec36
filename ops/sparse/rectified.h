// A float32 linear layer with ReLU and dropout in one pass, and its gradients. All arrays are contiguous.
//
// The forward pass notes in one bit which outputs passed. With dropout 0.5 about a quarter do, and the gradients
// multiply those alone. No result depends on the number of threads.
#pragma once

#include "sparse/sparse.h"

namespace distgnn::sparse {

struct Layer {
  i64 rows, in_dim, out_dim;
  double p;     // of being dropped
  u64* passed;  // [rows, words()]; column j is bit j % 64 of word j / 64

  i64 words() const { return (out_dim + 63) / 64; }
  float scale() const { return 1 / (1 - p); }
};

// out = dropout(relu(x weight^T + bias)), which drops what dropout() would. Fills layer.passed.
// If that is null and p is 0, out = x weight^T + bias.
void rectified_linear(const Layer& layer, const float* x, const float* weight, const float* bias, const Index& nodes,
                      u64 block_key, u64 site, float* out, int threads);

// Given `grad`, the gradient of out.
void rectified_x_gradient(const Layer& layer, const float* grad, const float* weight, float* of_x, int threads);
void rectified_weight_gradient(const Layer& layer, const float* grad, const float* x, float* of_weight, float* of_bias,
                               int threads);

// Fills layer.passed with where `matrix`, of [rows, out_dim], is not zero, and returns how many such places it has. The
// two gradients are then products with that matrix which skip its zeros.
i64 mark_nonzero(const Layer& layer, const float* matrix, int threads);

}  // namespace distgnn::sparse
