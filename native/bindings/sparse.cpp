#include "kernels/sparse.h"

#include "bindings/family.h"

static const danlu::Family family("sparse", [](nanobind::module_& m) {
  m.def("sparse_product",
        [](danlu::Dtype dtype, int64_t entries, int64_t rows, int64_t columns, int64_t width, bool even) {
          return danlu::make_sparse_product(dtype, {entries, rows, columns, width}, even);
        });
  m.def("sampled_product", [](danlu::Dtype dtype, int64_t entries, int64_t rows, int64_t columns, int64_t width) {
    return danlu::make_sampled_product(dtype, {entries, rows, columns, width});
  });
});
