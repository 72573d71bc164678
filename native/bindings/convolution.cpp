#include "kernels/convolution.h"

#include <nanobind/stl/array.h>

#include "bindings/packed_weight.h"

namespace danlu {
namespace {

using namespace nanobind::literals;
using Five = std::array<int64_t, 5>;  // image, channel, depth, height, width

Images images(Five shape, Five strides) {
  return {shape[1], {shape[2], shape[3], shape[4]}, strides[0], strides[1], {strides[2], strides[3], strides[4]}};
}

const Family family("convolution", [](nanobind::module_& m) {
  nanobind::enum_<Role>(m, "Role")
      .value("OUTPUT", Role::Output)
      .value("INPUT", Role::Input)
      .value("WEIGHT", Role::Weight);
  nanobind::enum_<Method>(m, "Method")
      .value("DIRECT", Method::Direct)
      .value("PLANAR", Method::Planar)
      .value("DEPTHWISE", Method::Depthwise)
      .value("WINOGRAD", Method::Winograd)
      .value("SCATTER", Method::Scatter)
      .value("MIRRORED", Method::Mirrored)
      .value("PLANES", Method::Planes);
  m.attr("vector_bytes") = vector_bytes();
  m.attr("multiplies_pairs") = multiplies_pairs();
  nanobind::class_<Convolution>(m, "Convolution")
      .def(
          "__init__",
          [](Convolution* self, Dtype dtype, Five input_shape, Five input_strides, Five output_shape,
             Five output_strides, Axes kernel, Axes stride, Axes padding, Axes dilation, int64_t groups, bool widened) {
            const Images input = images(input_shape, input_strides), output = images(output_shape, output_strides);
            new (self)
                Convolution{dtype, input_shape[0], groups, input, output, kernel, stride, padding, dilation, widened};
          },
          "dtype"_a, "input_shape"_a, "input_strides"_a, "output_shape"_a, "output_strides"_a, "kernel"_a, "stride"_a,
          "padding"_a, "dilation"_a, "groups"_a, "widened"_a = false)
      .def("kernel", make_convolution, "role"_a, "method"_a)
      .def(
          "packed",
          [](const Convolution& self, Role role, Method method) {
            return to_python(make_packed_convolution(self, role, method));
          },
          "role"_a, "method"_a);
});

}  // namespace
}  // namespace danlu
