#include "kernels/sorting.h"

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("sorting", [](nb::module_& m) {
  nb::enum_<SortMethod>(m, "Method")
      .value("STABLE", SortMethod::Stable)
      .value("UNSTABLE", SortMethod::Unstable)
      .value("SELECT", SortMethod::Select);
  m.def("sort", [](SortMethod method, Dtype dtype, int64_t outer, int64_t length, int64_t inner, int64_t count,
                   bool descending) { return make_sorting({method, dtype, outer, length, inner, count, descending}); });
  m.def("ranking", make_ranking);
  m.def("search", [](Dtype dtype, int64_t lines, int64_t length, int64_t count, bool right) {
    return make_bisection({dtype, lines, length, count, right});
  });
});
