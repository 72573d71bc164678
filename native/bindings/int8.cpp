#include "kernels/int8.h"

#include <nanobind/stl/array.h>

#include "bindings/packed_weight.h"

namespace danlu {
namespace {

const Family family("int8", [](nanobind::module_& m) {
  nanobind::class_<ByteWindows>(m, "Windows")
      .def(nanobind::init<int64_t, int64_t, Triple, Triple, Triple, Triple, Triple, Triple>());
  nanobind::class_<Int8Convolution>(m, "Convolution")
      .def(nanobind::init<ByteWindows, int64_t, int64_t, std::array<int64_t, 5>, float, float>())
      .def("kernel", make_int8_convolution)
      .def("packed", [](const Int8Convolution& own) { return to_python(make_packed_int8_convolution(own)); });
  m.def("instructions", int8_instructions);
  m.def("fit_grid", make_fit_grid);
  m.def("quantize", make_quantize);
  m.def("dequantize", make_dequantize);
  m.def("max_pool", make_byte_max_pool);
});

}  // namespace
}  // namespace danlu
