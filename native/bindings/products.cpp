#include "kernels/products.h"

#include <nanobind/stl/vector.h>

#include "bindings/packed_weight.h"

namespace danlu {
namespace {

using namespace nanobind::literals;
using Sizes = std::vector<int64_t>;

const Family family("products", [](nanobind::module_& m) {
  nanobind::class_<MatrixProduct>(m, "MatrixProduct")
      .def(nanobind::init<Dtype, Sizes, int64_t, int64_t, int64_t, Sizes, Sizes>(), "dtype"_a, "batch"_a, "m"_a, "n"_a,
           "k"_a, "a_strides"_a, "b_strides"_a)
      .def("kernel", make_matrix_product)
      .def("packed", [](const MatrixProduct& product) { return to_python(make_packed_product(product)); });
});

}  // namespace
}  // namespace danlu
