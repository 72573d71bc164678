// The entry point of an instruction set's module, whose name the build gives as DANLU_MODULE.
#include "bindings/family.h"
#include "runtime/memory.h"
#include "runtime/sanitizers.h"
#include "runtime/threads.h"

namespace nb = nanobind;

// NB_MODULE pastes its argument, so the name must be expanded one level above it.
#define DANLU_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

DANLU_DEFINE_MODULE(DANLU_MODULE, m) {
  using namespace danlu;
  // Cached plans keep objects alive until the process ends.
  nb::set_leak_warnings(false);

  for (auto add :
       {python::add_memory_type, python::add_kernel_type, python::add_launch_type, python::add_tensor_functions}) {
    if (!add(m.ptr())) throw nb::python_error();
  }

  m.attr("sanitizer") = sanitizers::kAddress ? "address" : sanitizers::kThread ? "thread" : "";
  m.def("thread_count", thread_count);
  m.def("set_thread_count", set_thread_count);
  m.def("empty_cache", empty_cache);
  m.def("set_cache_limit", set_cache_limit);
  m.def("fail_allocation", fail_allocation);
  m.def("reset_peak_memory", reset_peak_memory);
  m.def("memory_stats", [] {
    const MemoryStats stats = memory_stats();
    nb::dict result;
    result["current"] = stats.current;
    result["peak"] = stats.peak;
    result["cached"] = stats.cached;
    return result;
  });

  for (const Family* family = Family::first; family; family = family->next) {
    nb::module_ submodule = m.def_submodule(family->name);
    family->define(submodule);
  }
}
