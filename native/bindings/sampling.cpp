#include "kernels/sampling.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>

#include "bindings/family.h"

namespace nb = nanobind;
namespace sampling = danlu::sampling;
using namespace nb::literals;
using sampling::Stream;

namespace {

template <class T>
using Array = nb::ndarray<T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

template <class T>
std::span<T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <class T, void (*Sample)(Stream&, std::span<T>)>
void fill(Stream& stream, const Array<T>& out) {
  Sample(stream, span_of(out));
}

template <class T>
void uniform(Stream& stream, const Array<T>& out, double low, double high) {
  sampling::uniform(stream, span_of(out), static_cast<T>(low), static_cast<T>(high));
}

template <class T>
void normal_blocks(Stream& stream, const Array<T>& out, double mean, double deviation) {
  sampling::normal_blocks(stream, span_of(out), static_cast<T>(mean), static_cast<T>(deviation));
}

void integers(Stream& stream, const Array<int64_t>& out, int64_t low, uint64_t count, bool wide) {
  sampling::integers(stream, span_of(out), low, count, wide);
}

void binomial(Stream& stream, const Array<double>& counts, const Array<const double>& probabilities) {
  sampling::binomial(stream, span_of(counts), span_of(probabilities));
}

// Every method keeps the GIL, which makes it atomic: the stream needs no lock that a fork could leave taken.
const danlu::Family family("sampling", [](nb::module_& m) {
  nb::class_<Stream>(m, "Stream")
      .def(nb::init<uint32_t>(), "seed"_a)
      .def_rw("words", &Stream::words)
      .def_rw("position", &Stream::position)
      .def_rw("spare_normal", &Stream::spare_normal, nb::for_setter(nb::arg("value").none()))
      .def("uniform", uniform<float>, "out"_a.noconvert(), "low"_a, "high"_a)
      .def("uniform", uniform<double>, "out"_a.noconvert(), "low"_a, "high"_a)
      .def("normal", fill<double, sampling::normal>, "out"_a.noconvert())
      .def("normal_blocks", normal_blocks<float>, "out"_a.noconvert(), "mean"_a, "deviation"_a)
      .def("normal_blocks", normal_blocks<double>, "out"_a.noconvert(), "mean"_a, "deviation"_a)
      .def("integers", integers, "out"_a.noconvert(), "low"_a, "count"_a, "wide"_a)
      .def("permutation", fill<int64_t, sampling::permutation>, "out"_a.noconvert())
      .def("poisson", fill<double, sampling::poisson>, "rates"_a.noconvert())
      .def("gamma", fill<double, sampling::gamma>, "shapes"_a.noconvert())
      .def("binomial", binomial, "counts"_a.noconvert(), "probabilities"_a);
});

}  // namespace
