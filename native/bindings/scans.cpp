#include "kernels/scans.h"

#include "bindings/family.h"

static const danlu::Family family("scans", [](nanobind::module_& m) {
  m.def("scan", danlu::make_scan);
  m.def("discounted_sums", danlu::make_discounted_sums);
  m.def("running_extreme", danlu::make_running_extreme);
  m.def("progression", danlu::make_progression);
});
