#pragma once

#include "bindings/objects.h"

namespace danlu::python {

// A `__slots__` entry: null in an object until it is assigned.
struct Slot {
  const char* name;
  Py_ssize_t offset = 0;

  PyObject*& of(PyObject* object) const {
    return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(object) + offset);
  }
  void fill(PyObject* fresh, PyObject* value) const { of(fresh) = Py_NewRef(value); }

  PyObject* read(PyObject* object) const {
    PyObject* value = of(object);
    return value ? value : read_unset(object);
  }

  // A tensor that autobatch has deferred gets its slots when Python asks for one.
  [[gnu::cold]] PyObject* read_unset(PyObject* object) const {
    PyObject* asked = PyObject_GetAttrString(object, name);
    if (!asked) return nullptr;
    Py_DECREF(asked);
    PyObject* value = of(object);
    return value ? value : PyErr_Format(PyExc_AttributeError, "this %s has no %s yet.", Py_TYPE(object)->tp_name, name);
  }

  bool find_in(PyObject* type) {
    PyObject* descriptor = PyObject_GetAttrString(type, name);
    if (!descriptor) return false;
    const PyMemberDef* member = Py_IS_TYPE(descriptor, &PyMemberDescr_Type)
                                    ? reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member
                                    : nullptr;
    const bool found = member && member->type == T_OBJECT_EX;
    if (found) offset = member->offset;
    Py_DECREF(descriptor);
    if (!found) PyErr_Format(PyExc_TypeError, "register_types: %s is not a slot of %R.", name, type);
    return found;
  }
};

}  // namespace danlu::python
