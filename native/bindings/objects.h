// The objects on the path of every operation, written on CPython's own API because each costs tens of nanoseconds.
// As in that API, a function that fails sets a Python exception and returns null or false.
#pragma once

#include <Python.h>
#include <structmember.h>

#include <span>

#include "runtime/kernel.h"

namespace danlu::python {

using Objects = std::span<PyObject* const>;

inline Objects items_of(PyObject* tuple) {
  return {&PyTuple_GET_ITEM(tuple, 0), static_cast<size_t>(PyTuple_GET_SIZE(tuple))};
}

template <class Function>
PyCFunction as_method(Function* function) {
  return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

// memory_object.cpp

struct MemoryObject {
  PyObject ob_base;
  char* address;
  Py_ssize_t nbytes;
  PyObject* owner;  // Null when the bytes are the allocator's.
  PyObject* weak_references;
};

extern PyTypeObject* memory_type;
PyObject* new_memory(Py_ssize_t nbytes);
bool add_memory_type(PyObject* module);

// kernel_object.cpp

extern PyTypeObject* kernel_type;
PyObject* new_kernel(KernelPtr kernel);
bool run_kernel(PyObject* kernel, Objects inputs, Objects outputs);
bool add_kernel_type(PyObject* module);

// tensor_slots.cpp

bool is_tensor(PyObject* object);
// The tensor's Memory, borrowed, and the address of its first element.
PyObject* locate_tensor(PyObject* tensor, void** address);
// The `nbytes` of a spec, or -1.
Py_ssize_t nbytes_of(PyObject* spec);
PyObject* allocate_tensor(PyObject* spec, Py_ssize_t nbytes);
PyObject* signature_of(PyObject* primitive, PyObject* params, PyObject* inputs);
PyObject* edges_of(PyObject* inputs);
PyObject* readings_of(PyObject* values);
PyObject* alias_of(PyObject* tensor);
// A tensor on the storage and clock of x, `shift` bytes behind it, whose origin is (base, the base's edge).
PyObject* view_of(PyObject* x, PyObject* spec, PyObject* shift);
void set_edge(PyObject* tensor, PyObject* edge);
bool add_tensor_functions(PyObject* module);

// launch.cpp

bool add_launch_type(PyObject* module);

}  // namespace danlu::python
