#include "bind/numpy.h"
#include "embeddings/rows.h"

namespace distgnn {
namespace {

using namespace nb::literals;

template <class T, int Dimensions>
using Array = nb::ndarray<T, nb::ndim<Dimensions>, nb::c_contig, nb::device::cpu>;

template <class T>
RowTable<T> table_of(const Array<T, 3>& array) {
  require(array.shape(1) >= 1 && array.shape(1) <= 3, "a row has a vector and at most two moments");
  return {array.data(), static_cast<i64>(array.shape(0)), static_cast<i64>(array.shape(1)) - 1,
          static_cast<i64>(array.shape(2))};
}

template <class T>
void bind_rows(nb::module_& m) {
  m.def(
      "draw_rows",
      [](Array<T, 3> table, Vector<u64> keys, float bound, int threads) {
        require(keys.size() == table.shape(0), "each row needs a key");
        without_gil([&] { draw_rows(table_of(table), keys.data(), bound, threads); });
      },
      "table"_a.noconvert(), "keys"_a, "bound"_a, "threads"_a);
  m.def(
      "read_rows",
      [](Array<T, 3> table, Vector<i64> rows, Array<T, 2> out, int threads) {
        require(out.shape(0) == rows.size() && out.shape(1) == table.shape(2), "out needs a vector for each row");
        without_gil([&] { read_rows(table_of(table), span_of(rows), out.data(), threads); });
      },
      "table"_a.noconvert(), "rows"_a, "out"_a.noconvert(), "threads"_a);
  m.def(
      "update_rows",
      [](Array<T, 3> table, Vector<i64> rows, Array<const T, 2> gradients, double scale, double lr,
         double coupled_decay, double decoupled_decay, double beta1, double beta2, double eps, i64 step, int threads) {
        require(gradients.shape(0) == rows.size() && gradients.shape(1) == table.shape(2), "each row needs a gradient");
        const RowStep rule{scale, lr, coupled_decay, decoupled_decay, beta1, beta2, eps, step};
        without_gil([&] { update_rows(table_of(table), span_of(rows), gradients.data(), rule, threads); });
      },
      "table"_a.noconvert(), "rows"_a, "gradients"_a, "scale"_a, "lr"_a, "coupled_decay"_a, "decoupled_decay"_a,
      "beta1"_a, "beta2"_a, "eps"_a, "step"_a, "threads"_a);
}

}  // namespace

void bind_embeddings(nb::module_& m) {
  bind_rows<float>(m);
  bind_rows<double>(m);
}

}  // namespace distgnn
