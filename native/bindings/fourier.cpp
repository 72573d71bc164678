#include "kernels/fourier.h"

#include <nanobind/stl/vector.h>

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("fourier", [](nb::module_& m) {
  nb::enum_<Signal>(m, "Signal")
      .value("COMPLEX", Signal::Complex)
      .value("FROM_REAL", Signal::FromReal)
      .value("WHOLE_FROM_REAL", Signal::WholeFromReal)
      .value("TO_REAL", Signal::ToReal);
  nb::class_<FourierPass>(m, "Pass").def(nb::init<Signal, int64_t, int64_t, int64_t>());
  m.def("transform", make_fourier);
});
