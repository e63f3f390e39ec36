// CPU tensors as arguments, read through DLPack's table of C functions. A capsule for each would take as long as a
// small kernel does.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <span>

#include "common/hash.h"

namespace distgnn {

// It owns nothing, and lasts as long as the call whose argument it is.
class TensorView {
 public:
  // Returns false for anything but a strided tensor on the CPU.
  bool read(nanobind::handle object) noexcept {
    object_ = object;
    const ExchangeTable* table = table_of(Py_TYPE(object.ptr()));
    if (table && table->describe(object.ptr(), &tensor_) == 0)
      return tensor_.device.device_type == nanobind::device::cpu::value;
    PyErr_Clear();
    return false;
  }

  void* data() const { return tensor_.data ? static_cast<char*>(tensor_.data) + tensor_.byte_offset : nullptr; }
  nanobind::dlpack::dtype dtype() const { return tensor_.dtype; }
  int ndim() const { return tensor_.ndim; }
  std::span<const i64> shape() const { return {tensor_.shape, static_cast<size_t>(tensor_.ndim)}; }
  i64 stride(int axis) const { return tensor_.strides[axis]; }

  // The product of the extents of axes [first, last).
  i64 size(int first, int last) const {
    i64 product = 1;
    for (int axis = first; axis < last; ++axis) product *= tensor_.shape[axis];
    return product;
  }
  i64 size() const { return size(0, ndim()); }

  // An uninitialised tensor of the same dtype, from torch's allocator.
  nanobind::object new_empty(i64 rows, std::span<const i64> row_shape) const {
    static PyObject* const name = PyUnicode_InternFromString("new_empty");
    // torch parses separate extents in half the time of a tuple.
    const nanobind::object extents = nanobind::steal(PyTuple_New(1 + row_shape.size()));
    if (!extents.is_valid()) throw nanobind::python_error();
    for (size_t i = 0; i <= row_shape.size(); ++i)
      PyTuple_SET_ITEM(extents.ptr(), i, nanobind::cast(i ? row_shape[i - 1] : rows).release().ptr());
    PyObject* result = PyObject_CallObject(nanobind::getattr(object_, name).ptr(), extents.ptr());
    if (!result) throw nanobind::python_error();
    return nanobind::steal(result);
  }

 private:
  // The start of DLPackExchangeAPI, version 1.
  struct ExchangeTable {
    u32 major, minor;
    const void *older, *allocate, *export_owned, *import_owned;
    int (*describe)(void* object, nanobind::dlpack::dltensor* out);
  };

  static const ExchangeTable* table_of(PyTypeObject* type) noexcept {
    static PyObject* const name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
    const nanobind::object capsule = nanobind::steal(PyObject_GetAttr(reinterpret_cast<PyObject*>(type), name));
    if (!capsule.is_valid()) return nullptr;
    const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    return table && table->major == 1 && table->describe ? table : nullptr;
  }

  nanobind::handle object_;
  nanobind::dlpack::dltensor tensor_;
};

}  // namespace distgnn

template <>
struct nanobind::detail::type_caster<distgnn::TensorView> {
  NB_TYPE_CASTER(distgnn::TensorView, const_name("Tensor"))

  bool from_python(handle object, uint32_t, cleanup_list*) noexcept { return value.read(object); }
};
