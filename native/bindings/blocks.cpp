// `__enter__` and `__exit__` of the blocks in `_core/modes.py`. Python raises KeyboardInterrupt where a function
// starts, so an `__exit__` that is written in Python can be cut off before its first line.
#include "bindings/family.h"

namespace danlu {
namespace {

namespace nb = nanobind;

PyObject* local;  // Its attribute `mode` is the calling thread's.
struct {
  PyObject *mode, *changes, *leaving, *entered;
} names;

// For each time that the block is open, in any thread: the mode, and the values that it had.
nb::object entries_of(PyObject* block) {
  const nb::object own = nb::steal(PyObject_GenericGetDict(block, nullptr)), empty = nb::steal(PyList_New(0));
  return own && empty ? nb::borrow(PyDict_SetDefault(own.ptr(), names.entered, empty.ptr())) : nb::object();
}

bool assign(PyObject* mode, PyObject* fields) {
  PyObject *name, *value;
  for (Py_ssize_t position = 0; PyDict_Next(fields, &position, &name, &value);) {
    if (PyObject_SetAttr(mode, name, value) < 0) return false;
  }
  return true;
}

PyObject* enter(PyObject*, PyObject* block) {
  const nb::object mode = nb::steal(PyObject_GetAttr(local, names.mode));
  if (!mode) return nullptr;
  const nb::object fields = nb::steal(PyObject_CallMethodOneArg(block, names.changes, mode.ptr()));
  if (!fields) return nullptr;
  const nb::object before = nb::steal(PyDict_Copy(fields.ptr()));
  if (!before) return nullptr;
  PyObject* name;
  for (Py_ssize_t position = 0; PyDict_Next(fields.ptr(), &position, &name, nullptr);) {
    const nb::object value = nb::steal(PyObject_GetAttr(mode.ptr(), name));
    if (!value || PyDict_SetItem(before.ptr(), name, value.ptr()) < 0) return nullptr;
  }
  const nb::object entries = entries_of(block);
  const nb::object entry = entries ? nb::steal(PyTuple_Pack(2, mode.ptr(), before.ptr())) : nb::object();
  if (!entry || PyList_Append(entries.ptr(), entry.ptr()) < 0 || !assign(mode.ptr(), fields.ptr())) return nullptr;
  return Py_NewRef(block);
}

// Takes out the latest entry of this mode. A generator that is closed by another thread finds none.
nb::object take_entry(PyObject* entries, PyObject* mode) {
  for (Py_ssize_t place = PyList_GET_SIZE(entries); place--;) {
    const nb::object entry = nb::borrow(PyList_GET_ITEM(entries, place));
    if (PyTuple_GET_ITEM(entry.ptr(), 0) == mode && PySequence_DelItem(entries, place) == 0) return entry;
  }
  return {};
}

PyObject* leave(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 1) return PyErr_Format(PyExc_TypeError, "__exit__ takes the block.");
  PyObject *block = arguments[0], *error = count > 2 ? arguments[2] : Py_None;
  const nb::object mode = nb::steal(PyObject_GetAttr(local, names.mode));
  const nb::object entries = mode ? entries_of(block) : nb::object();
  const nb::object last = entries ? nb::steal(PyObject_GetAttr(block, names.leaving)) : nb::object();
  if (!last) return nullptr;
  const nb::object entry = take_entry(entries.ptr(), mode.ptr());
  if (!entry) return PyErr_Occurred() ? nullptr : Py_NewRef(Py_None);
  const bool failed =
      !last.is_none() && !nb::steal(PyObject_CallFunctionObjArgs(last.ptr(), mode.ptr(), error, nullptr));
  {
    const nb::error_scope set_aside;
    assign(mode.ptr(), PyTuple_GET_ITEM(entry.ptr(), 1));
  }
  return failed ? nullptr : Py_NewRef(Py_None);
}

PyMethodDef methods[] = {{"__enter__", enter, METH_O, "__enter__(self)\n--\n\n"},
                         {"__exit__", python::as_method(leave), METH_FASTCALL, "__exit__(self, *_)\n--\n\n"}};

const Family family("blocks", [](nb::module_& m) {
  m.def("add_methods", [](nb::handle type, nb::handle threads) {
    local = Py_NewRef(threads.ptr());
    const auto name = PyUnicode_InternFromString;
    names = {name("mode"), name("_mode_changes"), name("_leaving"), name("_modes_before")};
    for (PyMethodDef& method : methods) {
      const nb::object function = nb::steal(PyCFunction_New(&method, nullptr));
      const nb::object binding = function ? nb::steal(PyInstanceMethod_New(function.ptr())) : nb::object();
      if (!binding) throw nb::python_error();
      type.attr(method.ml_name) = binding;
    }
  });
});

}  // namespace
}  // namespace danlu
