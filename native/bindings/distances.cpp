#include "kernels/distances.h"

#include "bindings/family.h"

static const danlu::Family family("distances", [](nanobind::module_& m) {
  using namespace danlu;
  m.def("kernel", [](Dtype dtype, int64_t batch, int64_t rows, int64_t columns, int64_t depth, bool euclidean) {
    return make_distances({dtype, batch, rows, columns, depth, euclidean});
  });
  m.def("gap_sums", [](Dtype dtype, int64_t batch, int64_t rows, int64_t columns, int64_t depth, bool euclidean) {
    return make_gap_sums({dtype, batch, rows, columns, depth, euclidean});
  });
});
