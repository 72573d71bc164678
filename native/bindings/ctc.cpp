#include "kernels/ctc.h"

#include "bindings/family.h"

static const danlu::Family family("ctc", [](nanobind::module_& m) {
  using namespace danlu;
  m.def("kernel",
        [](bool slope, Dtype dtype, int64_t times, int64_t samples, int64_t classes, int64_t labels, int64_t blank) {
          return (slope ? make_ctc_slope : make_ctc_loss)({dtype, times, samples, classes, labels, blank});
        });
});
