#include "kernels/updates.h"

#include <nanobind/stl/vector.h>

#include "bindings/family.h"

namespace {

using namespace danlu;

KernelPtr update(const char* rule, Dtype dtype, Dtype scalar_dtype, std::vector<int64_t> sizes, bool maximize,
                 bool first_option, bool second_option) {
  return make_update(rule, {dtype, scalar_dtype, std::move(sizes), maximize}, first_option, second_option);
}

const Family family("updates", [](nanobind::module_& m) { m.def("update", update); });

}  // namespace
