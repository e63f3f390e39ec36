// Binds ops/sparse as distgnn._native.sparse. distgnn.ops words the errors that users see; the checks here only make
// sure that no call, however wrong, reads or writes outside its arrays. distgnn/ops/at_once.py relies on them.
#include "sparse/sparse.h"

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <stdexcept>
#include <string>

#include "bind/tensor.h"
#include "sparse/rectified.h"
#include "sparse/row_order.h"
#include "sparse/runtime.h"
#include "sparse/winners.h"

namespace nb = nanobind;

namespace distgnn {
namespace {

using namespace sparse;
using Array = TensorView;
using Optional = std::optional<Array>;

void expect(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(std::string("distgnn's sparse kernels expect ") + rule + ".");
}

i64 extent(const Array& array, int axis) {
  expect(axis < array.ndim(), "arrays with more dimensions");
  return array.shape()[axis];
}

bool contiguous_from(const Array& array, int first_axis) {
  if (array.size() == 0) return true;
  i64 stride = 1;
  for (int axis = array.ndim() - 1; axis >= first_axis; stride *= array.shape()[axis--])
    if (array.shape()[axis] > 1 && array.stride(axis) != stride) return false;
  return true;
}

bool has_shape(const Array& array, std::initializer_list<i64> shape) {
  return std::ranges::equal(array.shape(), shape);
}

// torch has tensors of zeros that own no memory.
void* data_of(const Array& array) {
  expect(array.data() || array.size() == 0, "arrays that have memory");
  return array.data();
}

void* packed(const Array& array, nb::dlpack::dtype dtype, std::initializer_list<i64> shape) {
  expect(array.dtype() == dtype && has_shape(array, shape) && contiguous_from(array, 0),
         "contiguous arrays of the right dtype and shape");
  return data_of(array);
}

// The same for an array whose rows may have any shape.
void* packed_rows(const Array& array, nb::dlpack::dtype dtype, i64 rows, i64 columns) {
  expect(array.dtype() == dtype && extent(array, 0) == rows && array.size(1, array.ndim()) == columns &&
             contiguous_from(array, 0),
         "contiguous arrays of the right dtype and size");
  return data_of(array);
}

Dtype dtype_of(const Array& array) {
  const nb::dlpack::dtype dtype = array.dtype();
  if (dtype == nb::dtype<float>()) return Dtype::f32;
  if (dtype == nb::dtype<double>()) return Dtype::f64;
  const auto code = static_cast<nb::dlpack::dtype_code>(dtype.code);
  const bool brain = code == nb::dlpack::dtype_code::Bfloat;
  expect(dtype.bits == 16 && (brain || code == nb::dlpack::dtype_code::Float), "floating-point features");
  return brain ? Dtype::bf16 : Dtype::f16;
}

nb::dlpack::dtype accumulator_of(const Dense& x) {
  return x.dtype == Dtype::f64 ? nb::dtype<double>() : nb::dtype<float>();
}

Index index_of(const Array& array, i64 size) {
  const bool wide = array.dtype() == nb::dtype<i64>();
  expect(has_shape(array, {size}) && (wide || array.dtype() == nb::dtype<i32>()),
         "int32 or int64 indices of the right length");
  return {data_of(array), array.stride(0), wide};
}

// The `head_axes` axes after the first count heads, and the others make up the width.
Dense dense_of(const Array& array, int head_axes = 0) {
  expect(array.ndim() > head_axes && contiguous_from(array, 1), "features with contiguous rows");
  const i64 heads = array.size(1, 1 + head_axes), width = array.size(1 + head_axes, array.ndim());
  return {data_of(array), dtype_of(array), array.size() ? array.stride(0) : 0, heads, width};
}

// With a copy of offsets that came as int32.
struct OwnedPattern : Pattern {
  Scratch wide_offsets;
};

// It lacks the entries' rows.
Pattern columns_of(const Optional& cols, i64 num_rows, i64 num_cols) {
  expect(num_rows >= 0 && num_cols >= 0, "sizes that are not negative");
  expect(num_rows >> 56 == 0, "fewer than 2^56 rows");  // or the bytes of their offsets could overflow
  Pattern pattern{num_rows, num_cols, cols ? extent(*cols, 0) : num_cols, nullptr, {}, std::nullopt};
  if (cols) pattern.cols = index_of(*cols, pattern.entries);
  return pattern;
}

OwnedPattern pattern_of(const Array& rows, const Optional& cols, bool compressed, i64 num_rows, i64 num_cols) {
  OwnedPattern pattern{columns_of(cols, num_rows, num_cols), Scratch(0)};
  if (!compressed) {
    pattern.rows = index_of(rows, pattern.entries);
  } else if (rows.dtype() == nb::dtype<i32>()) {
    const auto* narrow = static_cast<const i32*>(packed(rows, nb::dtype<i32>(), {num_rows + 1}));
    pattern.wide_offsets = Scratch((num_rows + 1) * sizeof(i64));
    kernels().widen(narrow, num_rows + 1, 0, pattern.wide_offsets.as<i64>());  // each op checks its offsets
    pattern.indptr = pattern.wide_offsets.as<i64>();
  } else {
    pattern.indptr = static_cast<const i64*>(packed(rows, nb::dtype<i64>(), {num_rows + 1}));
  }
  return pattern;
}

void checked_spmm(Array rows, Optional cols, bool compressed, Optional values, Array x, std::vector<int> reductions,
                  Array out, Optional arg, int threads) {
  const bool by_head = values && values->ndim() == 2 && (x.ndim() > 2 || extent(*values, 1) != 1);
  Product product{columns_of(cols, extent(out, 0), extent(x, 0)), {}, dense_of(x, by_head), {}, {}, {}};
  const i64 num_rows = product.pattern.num_rows, entries = product.pattern.entries, columns = product.x.columns();
  if (values) {
    const bool fits = has_shape(*values, {entries}) || has_shape(*values, {entries, product.x.heads});
    expect(fits && values->dtype() == accumulator_of(product.x),
           "values of shape [entries, heads], in float64 for float64 features and in float32 for others");
    product.values = {data_of(*values), values->stride(0), by_head ? values->stride(1) : 0};
  }
  i64 extremes = 0;
  expect(!reductions.empty(), "a reduction");
  for (int reduce : reductions) {
    expect(reduce >= kSum && reduce <= kStd && std::ranges::count(reductions, reduce) == 1, "distinct reductions");
    product.reductions.push_back(Reduce(reduce));
    extremes += reduce == kMax || reduce == kMin;
  }
  product.out = packed_rows(out, x.dtype(), num_rows, std::ssize(reductions) * columns);
  if (arg) product.arg = static_cast<i64*>(packed_rows(*arg, nb::dtype<i64>(), num_rows, extremes * columns));
  nb::gil_scoped_release released;
  if (compressed && spmm_narrow(product, index_of(rows, num_rows + 1), threads)) return;
  const OwnedPattern pattern = pattern_of(rows, cols, compressed, num_rows, product.pattern.num_cols);
  product.pattern = pattern;
  compressed ? spmm_csr(product, std::nullopt, threads) : spmm_coo(product, threads);
}

// One reduction, in a new tensor whose rows are shaped like those of x.
nb::object checked_reduce_rows(Array rows, Optional cols, bool compressed, i64 num_rows, i64 num_cols, Optional values,
                               Array x, int reduce, int threads) {
  expect(extent(x, 0) == num_cols, "a row of x for each column");
  nb::object out = x.new_empty(num_rows, x.shape().subspan(1));
  checked_spmm(rows, cols, compressed, values, x, {reduce}, nb::cast<Array>(out), std::nullopt, threads);
  return out;
}

void checked_sddmm(Array rows, Optional cols, bool compressed, Array a, Array b, Array out, int threads) {
  const int head_axes = std::max(a.ndim() - 2, 0);
  const Dense left = dense_of(a, head_axes), right = dense_of(b, head_axes);
  expect(left.dtype == right.dtype && std::ranges::equal(a.shape().subspan(1), b.shape().subspan(1)),
         "rows that are alike");
  const OwnedPattern pattern = pattern_of(rows, cols, compressed, extent(a, 0), extent(b, 0));
  void* result = packed_rows(out, accumulator_of(left), pattern.entries, left.heads);
  nb::gil_scoped_release released;
  sddmm(pattern, left, right, result, threads);
}

void checked_shift_rows(Array rows, bool compressed, Array x, Array by, bool divide, Array out, int threads) {
  const Dense dense = dense_of(x);
  const OwnedPattern pattern = pattern_of(rows, std::nullopt, compressed, extent(by, 0), extent(x, 0));
  packed_rows(x, accumulator_of(dense), pattern.entries, dense.columns());
  const void* row_values = packed_rows(by, x.dtype(), pattern.num_rows, dense.columns());
  void* result = packed_rows(out, x.dtype(), pattern.entries, dense.columns());
  nb::gil_scoped_release released;
  shift_rows(pattern, dense, row_values, divide, result, threads);
}

// Calls `fill` with the data of a vector of integers that can hold `largest`.
void with_integers(const Array& array, i64 size, i64 largest, auto fill) {
  const bool narrow = array.dtype() == nb::dtype<i32>() && largest <= std::numeric_limits<i32>::max();
  void* data = packed(array, narrow ? nb::dtype<i32>() : nb::dtype<i64>(), {size});
  nb::gil_scoped_release released;
  narrow ? fill(static_cast<i32*>(data)) : fill(static_cast<i64*>(data));
}

void checked_expand_rows(Array indptr, Array rows, int threads) {
  const OwnedPattern pattern = pattern_of(indptr, std::nullopt, true, extent(indptr, 0) - 1, extent(rows, 0));
  with_integers(rows, pattern.entries, pattern.num_rows, [&](auto* out) { expand_rows(pattern, out, threads); });
}

template <class T>
T* vector_of(const Optional& array, i64 size) {
  return array ? static_cast<T*>(packed(*array, nb::dtype<T>(), {size})) : nullptr;
}

void checked_own_entries(Array indptr, Array cols, i64 num_src, Optional places, Optional degrees,
                         Optional edge_weights, Optional values, Optional weighted_degrees, Optional loop_values,
                         int weighting, Array new_indptr, Array new_cols, Optional new_rows, Array weights,
                         int threads) {
  const i64 num_dst = extent(indptr, 0) - 1;
  const OwnedPattern pattern = pattern_of(indptr, cols, true, num_dst, num_src);
  expect(num_dst <= num_src, "a block whose src nodes start with its dst nodes");
  expect(weighting >= kMeanWeights && weighting <= kNormalisedWeights, "a weighting");
  expect(degrees || weighting == kMeanWeights, "degrees");
  const std::optional<Index> lookup = places ? std::optional(index_of(*places, num_src)) : std::nullopt;
  const i64 new_entries = pattern.entries + num_dst, new_num_rows = weighting == kMeanWeights ? 2 * num_dst : num_dst;
  const auto run = [&]<class A>(A) {
    const OwnEntries<A> own{
        .weighting = weighting,
        .degrees = vector_of<i32>(degrees, num_src),
        .edge_weights = vector_of<A>(edge_weights, pattern.entries),
        .values = vector_of<A>(values, pattern.entries),
        .weighted_degrees = vector_of<double>(weighted_degrees, num_src),
        .loop_values = vector_of<double>(loop_values, num_src),
        .indptr = vector_of<i64>(new_indptr, new_num_rows + 1),
        .cols = vector_of<i64>(new_cols, new_entries),
        .rows = vector_of<i64>(new_rows, new_entries),
        .weights = static_cast<A*>(packed(weights, nb::dtype<A>(), {new_entries, 1})),
    };
    nb::gil_scoped_release released;
    add_own_entries(pattern, lookup, own, threads);
  };
  dtype_of(weights) == Dtype::f64 ? run(0.0) : run(0.0f);
}

void checked_sort_rows(Array rows, Array indptr, Array order, int threads) {
  const OwnedPattern pattern = pattern_of(rows, std::nullopt, false, extent(indptr, 0) - 1, extent(rows, 0));
  i64* offsets = static_cast<i64*>(packed(indptr, nb::dtype<i64>(), {pattern.num_rows + 1}));
  with_integers(order, pattern.entries, pattern.entries, [&](auto* out) { sort_rows(pattern, offsets, out, threads); });
}

i64 checked_coalesce(Array rows, Array cols, i64 num_cols, Array values, Array indptr, Array out_cols, Array sums,
                     int threads) {
  const OwnedPattern pattern = pattern_of(rows, cols, false, extent(indptr, 0) - 1, num_cols);
  i64* offsets = static_cast<i64*>(packed(indptr, nb::dtype<i64>(), {pattern.num_rows + 1}));
  i64* columns = static_cast<i64*>(packed(out_cols, nb::dtype<i64>(), {pattern.entries}));
  const auto run = [&]<class A>(A) {
    const A* given = static_cast<const A*>(packed(values, nb::dtype<A>(), {pattern.entries}));
    A* results = static_cast<A*>(packed(sums, nb::dtype<A>(), {pattern.entries}));
    nb::gil_scoped_release released;
    return coalesce(pattern, given, offsets, columns, results, threads);
  };
  return dtype_of(values) == Dtype::f64 ? run(0.0) : run(0.0f);
}

void checked_dropout(Array x, Optional gate, Array nodes, u64 key, u64 site, double p, Array out, int threads) {
  const Dense dense = dense_of(x);
  const i64 rows = extent(x, 0);
  expect(p >= 0 && p < 1, "0 <= p < 1");
  expect(!gate || (gate->dtype() == x.dtype() && std::ranges::equal(gate->shape(), x.shape())), "a gate like x");
  const std::optional<Dense> gates = gate ? std::optional(dense_of(*gate)) : std::nullopt;
  const Index ids = index_of(nodes, rows);
  void* result = packed_rows(out, x.dtype(), rows, dense.columns());
  nb::gil_scoped_release released;
  dropout(dense, gates, ids, rows, key, site, p, result, threads);
}

float* floats(const Array& array, std::initializer_list<i64> shape) {
  return static_cast<float*>(packed(array, nb::dtype<float>(), shape));
}

// The sizes are those of arrays shaped like the layer's input and output.
Layer layer_of(const Array& in, const Array& out, double p, const Array& passed) {
  Layer layer{extent(in, 0), extent(in, 1), extent(out, 1), p, nullptr};
  expect(layer.in_dim > 0 && layer.out_dim > 0, "a layer with inputs and outputs");
  expect(p >= 0 && p < 1, "0 <= p < 1");
  layer.passed = static_cast<u64*>(packed(passed, nb::dtype<i64>(), {layer.rows, layer.words()}));
  return layer;
}

void checked_rectified_linear(Array x, Array weight, Array bias, Array nodes, u64 key, u64 site, double p, Array passed,
                              Array out, int threads) {
  const Layer layer = layer_of(x, out, p, passed);
  const i64 rows = layer.rows, in_dim = layer.in_dim, out_dim = layer.out_dim;
  const float *inputs = floats(x, {rows, in_dim}), *weights = floats(weight, {out_dim, in_dim});
  const float* biases = floats(bias, {out_dim});
  const Index ids = index_of(nodes, rows);
  float* result = floats(out, {rows, out_dim});
  nb::gil_scoped_release released;
  rectified_linear(layer, inputs, weights, biases, ids, key, site, result, threads);
}

void checked_linear(Array x, Array weight, Array bias, Array out, int threads) {
  const i64 rows = extent(x, 0), in_dim = extent(x, 1), out_dim = extent(out, 1);
  expect(in_dim > 0 && out_dim > 0, "a layer with inputs and outputs");
  const float *inputs = floats(x, {rows, in_dim}), *weights = floats(weight, {out_dim, in_dim});
  const float* biases = floats(bias, {out_dim});
  float* result = floats(out, {rows, out_dim});
  nb::gil_scoped_release released;
  rectified_linear({rows, in_dim, out_dim, 0, nullptr}, inputs, weights, biases, {}, 0, 0, result, threads);
}

void checked_rectified_x_gradient(Array grad, Array weight, double p, Array passed, Array of_x, int threads) {
  const Layer layer = layer_of(of_x, grad, p, passed);
  const i64 rows = layer.rows, in_dim = layer.in_dim, out_dim = layer.out_dim;
  const float *grads = floats(grad, {rows, out_dim}), *weights = floats(weight, {out_dim, in_dim});
  float* result = floats(of_x, {rows, in_dim});
  nb::gil_scoped_release released;
  rectified_x_gradient(layer, grads, weights, result, threads);
}

void checked_rectified_weight_gradient(Array grad, Array x, double p, Array passed, Array of_weight, Array of_bias,
                                       int threads) {
  const Layer layer = layer_of(x, grad, p, passed);
  const i64 rows = layer.rows, in_dim = layer.in_dim, out_dim = layer.out_dim;
  const float *grads = floats(grad, {rows, out_dim}), *inputs = floats(x, {rows, in_dim});
  float *weights = floats(of_weight, {out_dim, in_dim}), *biases = floats(of_bias, {out_dim});
  nb::gil_scoped_release released;
  rectified_weight_gradient(layer, grads, inputs, weights, biases, threads);
}

i64 checked_mark_nonzero(Array matrix, Array marks, int threads) {
  const Layer layer = layer_of(matrix, matrix, 0, marks);
  const float* values = floats(matrix, {layer.rows, layer.out_dim});
  nb::gil_scoped_release released;
  return mark_nonzero(layer, values, threads);
}

void checked_add_to_winners(Optional cols, Array arg, Array grad, Array of_x, int threads) {
  const i64 num_rows = extent(grad, 0), num_cols = extent(of_x, 0), columns = extent(grad, 1);
  const Pattern pattern = columns_of(cols, num_rows, num_cols);
  const auto* winners = static_cast<const i64*>(packed(arg, nb::dtype<i64>(), {num_rows, columns}));
  const auto add = [&]<class A>(A) {
    const auto* grads = static_cast<const A*>(packed(grad, nb::dtype<A>(), {num_rows, columns}));
    auto* sums = static_cast<A*>(packed(of_x, nb::dtype<A>(), {num_cols, columns}));
    nb::gil_scoped_release released;
    add_to_winners(pattern, columns, winners, grads, sums, threads);
  };
  dtype_of(grad) == Dtype::f64 ? add(double{}) : add(float{});
}

}  // namespace

void bind_sparse(nb::module_& parent) {
  using namespace nb::literals;
  nb::module_ m = parent.def_submodule("sparse");
  m.def("spmm", checked_spmm, "rows"_a, "cols"_a.none(), "compressed"_a, "values"_a.none(), "x"_a, "reductions"_a,
        "out"_a, "arg"_a.none(), "threads"_a);
  m.def("reduce_rows", checked_reduce_rows, "rows"_a, "cols"_a.none(), "compressed"_a, "num_rows"_a, "num_cols"_a,
        "values"_a.none(), "x"_a, "reduce"_a, "threads"_a);
  m.def("sddmm", checked_sddmm, "rows"_a, "cols"_a.none(), "compressed"_a, "a"_a, "b"_a, "out"_a, "threads"_a);
  m.def("shift_rows", checked_shift_rows);
  m.def("expand_rows", checked_expand_rows);
  m.def("own_entries", checked_own_entries, "indptr"_a, "cols"_a, "num_src"_a, "places"_a.none(), "degrees"_a.none(),
        "edge_weights"_a.none(), "values"_a.none(), "weighted_degrees"_a.none(), "loop_values"_a.none(), "weighting"_a,
        "new_indptr"_a, "new_cols"_a, "new_rows"_a.none(), "weights"_a, "threads"_a);
  m.def("sort_rows", checked_sort_rows);
  m.def("coalesce", checked_coalesce);
  m.def("row_orders_found", row_orders_found);
  m.def("dropout", checked_dropout, "x"_a, "gate"_a.none(), "nodes"_a, "key"_a, "site"_a, "p"_a, "out"_a, "threads"_a);
  m.def("linear", checked_linear);
  m.def("rectified_linear", checked_rectified_linear);
  m.def("rectified_x_gradient", checked_rectified_x_gradient);
  m.def("rectified_weight_gradient", checked_rectified_weight_gradient);
  m.def("mark_nonzero", checked_mark_nonzero);
  m.def("add_to_winners", checked_add_to_winners, "cols"_a.none(), "arg"_a, "grad"_a, "of_x"_a, "threads"_a);
}

}  // namespace distgnn
