#include "kernels/pictures.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>

#include "bindings/family.h"

namespace nb = nanobind;
namespace pictures = danlu::pictures;
using namespace nb::literals;

namespace {

template <class T>
using Array = nb::ndarray<T, nb::ndim<3>, nb::device::cpu>;
using Table = nb::ndarray<const float, nb::shape<-1, 256>, nb::c_contig, nb::device::cpu>;
using Axis = std::pair<int64_t, int64_t>;

template <class T>
pictures::Pixels<T> pixels_of(const Array<T>& array) {
  const int64_t* shape = array.shape_ptr();
  return {array.data(), shape[0], shape[1], shape[2], array.stride(0), array.stride(1), array.stride(2)};
}

template <class T, class... Levels>
void render(const Array<const uint8_t>& source, Axis rows, Axis columns, std::pair<bool, bool> method,
            const Array<T>& out, const Levels&... table) {
  const size_t channels = source.shape(2);
  if (!source.size() || channels > 3 || out.shape(2) != channels || ((table.shape(0) != channels) || ...) ||
      rows.first < 1 || columns.first < 1) {
    throw nb::value_error("render: the source is empty, or the channels do not agree.");
  }
  const nb::gil_scoped_release release;
  pictures::render(pixels_of(source), {rows.first, rows.second}, {columns.first, columns.second},
                   {method.first, method.second}, table.data()..., pixels_of(out));
}

const danlu::Family family("pictures", [](nb::module_& m) {
  m.def("render", render<uint8_t>, "source"_a.noconvert(), "rows"_a, "columns"_a, "method"_a, "out"_a.noconvert());
  m.def("render", render<float, Table>, "source"_a.noconvert(), "rows"_a, "columns"_a, "method"_a, "out"_a.noconvert(),
        "table"_a.noconvert());
});

}  // namespace
