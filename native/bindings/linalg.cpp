#include "kernels/linalg.h"

#include <nanobind/stl/vector.h>

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("linalg", [](nb::module_& m) {
  using Sizes = std::vector<int64_t>;
  nb::enum_<Elimination>(m, "Task")
      .value("LU", Elimination::Lu)
      .value("DETERMINANT", Elimination::Determinant)
      .value("LOG_DETERMINANT", Elimination::LogDeterminant)
      .value("INVERSE", Elimination::Inverse)
      .value("SOLVE", Elimination::Solve)
      .value("SOLVE_TRIANGULAR", Elimination::SolveTriangular)
      .value("CHOLESKY", Elimination::Cholesky)
      .value("SOLVE_CHOLESKY", Elimination::SolveCholesky);
  m.def("eliminate", [](Elimination task, Dtype dtype, Sizes batch, int64_t rows, int64_t columns, int64_t sides,
                        Sizes a_strides, Sizes b_strides, bool upper, bool unit) {
    return make_elimination(task, {dtype, batch, rows, columns, sides, a_strides, b_strides, upper, unit});
  });
});
