// The module `_features`: the instruction sets that this machine runs, and those that the build made modules for. It
// stands alone because merely loading a module built for a missing instruction set can stop the process.
#include <Python.h>

#include "detect/isas.h"

namespace {

int add_names(PyObject* module) {
  if (PyModule_AddStringConstant(module, "supported", danlu::detect::supported_isas()) < 0) return -1;
  return PyModule_AddStringConstant(module, "built", DANLU_BUILT_ISAS);
}

PyModuleDef_Slot slots[] = {{Py_mod_exec, reinterpret_cast<void*>(add_names)}, {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_features", nullptr, 0, nullptr, slots, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__features() { return PyModuleDef_Init(&definition); }
