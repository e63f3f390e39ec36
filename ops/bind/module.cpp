// distgnn._native. Each part of ops/ has one file in this folder that checks its arguments and binds it.
#include <nanobind/nanobind.h>

#include "common/isa.h"

namespace nb = nanobind;

namespace distgnn {

void bind_embeddings(nb::module_& m);
void bind_graph(nb::module_& m);
void bind_partition(nb::module_& parent);
void bind_sampling(nb::module_& m);
void bind_segments(nb::module_& m);
void bind_slots(nb::module_& parent);
void bind_sparse(nb::module_& parent);

}  // namespace distgnn

NB_MODULE(_native, m) {
  using namespace distgnn;
  nb::enum_<Isa>(m, "Isa").value("portable", Isa::portable).value("avx2", Isa::avx2).value("avx512", Isa::avx512);
  m.def("best_isa", &best_isa);
  m.def("active_isa", &active_isa);
  m.def("set_isa", &set_isa);
  bind_embeddings(m);
  bind_graph(m);
  bind_partition(m);
  bind_sampling(m);
  bind_segments(m);
  bind_slots(m);
  bind_sparse(m);
}
