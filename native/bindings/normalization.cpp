#include "kernels/normalization.h"

#include "bindings/family.h"

namespace nb = nanobind;
using namespace danlu;

static const Family family("normalization", [](nb::module_& m) {
  m.def("rows", [](bool backward, Dtype dtype, int64_t rows, int64_t columns, bool centered, double eps) {
    return (backward ? make_row_norm_backward : make_row_norm)({dtype, rows, columns, centered, eps});
  });
  m.def("channels", [](bool backward, Dtype dtype, int64_t batch, int64_t channels, int64_t pixels, bool channels_last,
                       int64_t sets, int64_t groups, bool frozen, double eps) {
    const ChannelNorm norm{dtype, batch, channels, pixels, channels_last, sets, groups, frozen, eps};
    return backward ? make_channel_norm_backward(norm) : make_channel_norm(norm);
  });
  m.def("gated", [](bool relu, Dtype dtype, int64_t batch, int64_t channels, int64_t pixels, bool channels_last,
                    int64_t sets, int64_t groups, bool frozen, double eps) {
    return make_channel_norm_gated({dtype, batch, channels, pixels, channels_last, sets, groups, frozen, eps}, relu);
  });
});
