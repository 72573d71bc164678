#include "kernels/detection.h"

#include <nanobind/stl/array.h>

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("detection", [](nb::module_& m) {
  using Shape = std::array<int64_t, 4>;
  using Strides = std::array<int64_t, 3>;
  using Pair = Deformation::Pair;
  nb::enum_<Cut>(m, "Cut")
      .value("SAMPLED", Cut::Sampled)
      .value("CENTRED", Cut::Centred)
      .value("INCLUSIVE", Cut::Inclusive)
      .value("EXCLUSIVE", Cut::Exclusive)
      .value("EXCLUSIVE_SHORT", Cut::ExclusiveShort);
  nb::enum_<RegionPass>(m, "RegionPass")
      .value("AVERAGE", RegionPass::Average)
      .value("AVERAGE_BACKWARD", RegionPass::AverageBackward)
      .value("MAX", RegionPass::Max)
      .value("MAX_BACKWARD", RegionPass::MaxBackward);
  nb::enum_<DeformationPass>(m, "DeformationPass")
      .value("CONVOLVE", DeformationPass::Convolve)
      .value("GATHER", DeformationPass::Gather)
      .value("SCATTER", DeformationPass::Scatter)
      .value("SLOPES", DeformationPass::Slopes);
  m.def("regions", [](RegionPass pass, Dtype dtype, Shape maps, Strides map_strides, Shape pooled,
                      Strides pooled_strides, Cut cut, double scale, int64_t samples, bool sensitive) {
    return make_regions({pass, dtype, maps, map_strides, pooled, pooled_strides, cut, scale, samples, sensitive});
  });
  m.def("suppress", make_suppression);
  m.def("deform", [](DeformationPass pass, Dtype dtype, int64_t batch, int64_t channels, int64_t outputs,
                     int64_t groups, int64_t offset_groups, std::array<Pair, 6> axes) {
    const auto [size, output_size, kernel, stride, padding, dilation] = axes;
    return make_deformation({pass, dtype, batch, channels, outputs, groups, offset_groups, size, output_size, kernel,
                             stride, padding, dilation});
  });
});
