#include "kernels/chain.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/family.h"
#include "bindings/kernel_object.h"

namespace danlu {
namespace {

using namespace nanobind::literals;

const Kernel& kernel_in(nanobind::handle object) {
  if (!Py_IS_TYPE(object.ptr(), python::kernel_type)) throw nanobind::type_error("expected a kernel.");
  return *python::kernel_of(object.ptr());
}

const Family family("chain", [](nanobind::module_& m) {
  nanobind::class_<Link>(m, "Link").def(nanobind::init<std::string, Dtype, std::vector<int>, Dtype>());
  nanobind::class_<Total>(m, "Total").def(nanobind::init<int, Operand, double>());
  nanobind::class_<Chain>(m, "Chain")
      .def(nanobind::init<std::vector<Operand>, std::vector<Link>, std::vector<std::pair<int, Operand>>>())
      .def("kernel", make_chain, "shape"_a, "total"_a = nanobind::none());
  nanobind::class_<EpiloguePlan>(m, "Epilogue")
      .def(nanobind::init<std::vector<int>, int, int, int, int, int, bool, Chain>(), "arguments"_a, "scale"_a = -1,
           "shift"_a = -1, "residual"_a = -1, "low"_a = -1, "high"_a = -1, "relu"_a = false, "tail"_a)
      .def("after", [](const EpiloguePlan& plan, nanobind::object kernel) {
        // The deleter keeps the object alive. Kernels die with their own objects, and so under the GIL.
        return make_with_epilogue({&kernel_in(kernel), [kernel](const Kernel*) {}}, plan);
      });
  m.def("takes_epilogue", [](nanobind::handle kernel) { return takes_epilogue(kernel_in(kernel)); });
});

}  // namespace
}  // namespace danlu
