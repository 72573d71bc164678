#include "kernels/resampling.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("resampling", [](nb::module_& m) {
  using Table = std::vector<int64_t>;
  nb::class_<ResamplingPass>(m, "Pass").def(nb::init<int64_t, int64_t, int64_t, Table, Table, std::vector<double>>());
  m.def("resample", make_resampling);
  m.def("sample_points", [](bool nearest, Dtype dtype, int64_t batch, int64_t channels, int64_t height, int64_t width,
                            int64_t points, std::optional<bool> corners) {
    return (nearest ? make_nearest_sampling : make_point_sampling)(dtype,
                                                                   {batch, channels, height, width, points, corners});
  });
});
