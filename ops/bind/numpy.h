// NumPy arrays into and out of the graph and sampling code.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>

#include <optional>

#include "common/buffer.h"
#include "graph/csc.h"

namespace distgnn {

namespace nb = nanobind;

template <class T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
template <class T>
using Maybe = std::optional<Vector<T>>;

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

inline void check_threads(int threads) { require(threads > 0 && threads <= 4096, "the thread count is out of range"); }

template <class T>
std::span<const T> span_of(const Vector<T>& array) {
  return {array.data(), array.size()};
}

template <class Id>
Csc<Id> csc_of(const Vector<i64>& indptr, const Vector<Id>& indices) {
  require(indptr.size() > 0, "indptr is empty");
  return {indptr.data(), indices.data(), static_cast<i64>(indptr.size()) - 1, static_cast<i64>(indices.size())};
}

template <class Id>
const Id* per_row(const std::optional<Vector<Id>>& ids, i64 num_rows) {
  require(!ids || static_cast<i64>(ids->size()) == num_rows, "a partition needs one id per row");
  return ids ? ids->data() : nullptr;
}

template <class T>
const T* per_edge(const std::optional<Vector<T>>& array, i64 num_edges) {
  require(!array || static_cast<i64>(array->size()) == num_edges, "edge data needs one item per edge");
  return array ? array->data() : nullptr;
}

// A read-only array that owns the buffer, or None for no buffer. The memory is recycled once its last view is gone.
template <class T>
nb::object to_numpy(Buffer<T>&& buffer) {
  if (!buffer) return nb::none();
  auto* held = new Buffer<T>(std::move(buffer));
  nb::capsule owner(held, [](void* p) noexcept { delete static_cast<Buffer<T>*>(p); });
  return nb::ndarray<nb::numpy, const T, nb::ndim<1>>(held->data(), {static_cast<size_t>(held->size())}, owner).cast();
}

template <class Work>
auto without_gil(const Work& work) {
  nb::gil_scoped_release release;
  return work();
}

}  // namespace distgnn
