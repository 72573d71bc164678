// Reads and makes Python's Tensor and Storage objects through their slots, without running Python code.
#include <utility>

#include "bindings/slot.h"

namespace danlu::python {
namespace {

struct TensorLayout {
  PyTypeObject* type = nullptr;
  Slot storage{"_storage"}, spec{"_spec"}, offset{"_offset"}, clock{"_clock"}, edge{"_edge"}, origin{"_origin"},
      grad{"_grad"};
} tensors;

struct StorageLayout {
  PyTypeObject* type = nullptr;
  Slot memory{"memory"}, version{"version"}, writes{"writes"}, private_layout{"private"};
} storages;

PyObject* zero = nullptr;
PyObject* nbytes_name = nullptr;
PyObject* refresh_name = nullptr;
PyObject* track_name = nullptr;

PyObject* new_instance(PyTypeObject* type) {
  return type ? type->tp_alloc(type, 0) : PyErr_Format(PyExc_RuntimeError, "register_types has not been called.");
}

PyObject* new_tensor(PyObject* storage, PyObject* spec, PyObject* offset, PyObject* clock) {
  PyObject* tensor = new_instance(tensors.type);
  if (!tensor) return nullptr;
  tensors.storage.fill(tensor, storage);
  tensors.spec.fill(tensor, spec);
  tensors.offset.fill(tensor, offset);
  tensors.clock.fill(tensor, clock);
  tensors.edge.fill(tensor, Py_None);
  tensors.origin.fill(tensor, Py_None);
  tensors.grad.fill(tensor, Py_None);
  return tensor;
}

PyObject* new_storage(Py_ssize_t nbytes) {
  PyObject* memory = new_memory(nbytes);
  if (!memory) return nullptr;
  PyObject* storage = new_instance(storages.type);
  if (storage) {
    storages.memory.fill(storage, memory);
    storages.version.fill(storage, zero);
    storages.writes.fill(storage, zero);
    storages.private_layout.fill(storage, Py_None);
  }
  Py_DECREF(memory);
  return storage;
}

// A view remembers the edge that its base had. If a write has since changed it, the view derives its history again.
bool refresh_if_stale(PyObject* tensor) {
  PyObject* origin = tensors.origin.read(tensor);
  if (!origin || origin == Py_None) return origin;
  if (!PyTuple_Check(origin) || PyTuple_GET_SIZE(origin) < 2 || !is_tensor(PyTuple_GET_ITEM(origin, 0))) {
    return PyErr_Format(PyExc_TypeError, "a view's _origin must be the tuple (base, base_edge).");
  }
  if (tensors.edge.of(PyTuple_GET_ITEM(origin, 0)) == PyTuple_GET_ITEM(origin, 1)) return true;
  PyObject* result = PyObject_CallMethodNoArgs(tensor, refresh_name);
  Py_XDECREF(result);
  return result;
}

PyObject* register_types(PyObject*, PyObject* arguments) {
  PyObject *tensor_type, *storage_type;
  if (!PyArg_ParseTuple(arguments, "O!O!:register_types", &PyType_Type, &tensor_type, &PyType_Type, &storage_type)) {
    return nullptr;
  }
  TensorLayout t;
  StorageLayout s;
  for (Slot* slot : {&t.storage, &t.spec, &t.offset, &t.clock, &t.edge, &t.origin, &t.grad}) {
    if (!slot->find_in(tensor_type)) return nullptr;
  }
  for (Slot* slot : {&s.memory, &s.version, &s.writes, &s.private_layout}) {
    if (!slot->find_in(storage_type)) return nullptr;
  }
  t.type = reinterpret_cast<PyTypeObject*>(Py_NewRef(tensor_type));
  s.type = reinterpret_cast<PyTypeObject*>(Py_NewRef(storage_type));
  tensors = t;
  storages = s;
  Py_RETURN_NONE;
}

PyObject* wrap(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 4) return PyErr_Format(PyExc_TypeError, "wrap takes a storage, a spec, an offset and a clock.");
  return new_tensor(arguments[0], arguments[1], arguments[2], arguments[3]);
}

PyObject* allocate(PyObject*, PyObject* spec) {
  const Py_ssize_t nbytes = nbytes_of(spec);
  return nbytes < 0 ? nullptr : allocate_tensor(spec, nbytes);
}

PyObject* signature(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count != 3) return PyErr_Format(PyExc_TypeError, "signature takes a primitive, its params and its inputs.");
  return signature_of(arguments[0], arguments[1], arguments[2]);
}

PyObject* edges(PyObject*, PyObject* tuple) {
  if (!PyTuple_Check(tuple)) return PyErr_Format(PyExc_TypeError, "edges takes a tuple of inputs.");
  const Objects inputs = items_of(tuple);
  bool any = false;
  for (PyObject* input : inputs) {
    if (!is_tensor(input)) continue;
    if (!refresh_if_stale(input) || !tensors.edge.read(input)) return nullptr;
    any |= tensors.edge.of(input) != Py_None;
  }
  if (!any) Py_RETURN_NONE;
  PyObject* result = PyTuple_New(inputs.size());
  if (!result) return nullptr;
  for (size_t i = 0; i < inputs.size(); ++i) {
    PyObject* edge = is_tensor(inputs[i]) ? tensors.edge.of(inputs[i]) : nullptr;
    PyTuple_SET_ITEM(result, i, Py_NewRef(edge ? edge : Py_None));
  }
  return result;
}

PyObject* alias(PyObject*, PyObject* x) {
  if (!is_tensor(x)) return PyErr_Format(PyExc_TypeError, "expected a tensor, but got a %s.", Py_TYPE(x)->tp_name);
  PyObject* storage = tensors.storage.read(x);
  if (!storage) return nullptr;
  PyObject* result = new_tensor(storage, tensors.spec.of(x), tensors.offset.of(x), tensors.clock.of(x));
  PyObject* layout = storages.private_layout.of(storage);
  if (!result || layout == Py_None) return result;
  PyObject* tracked = PyObject_CallMethodOneArg(layout, track_name, result);
  if (!tracked) Py_CLEAR(result);
  Py_XDECREF(tracked);
  return result;
}

PyObject* readings(PyObject*, PyObject* tuple) {
  if (!PyTuple_Check(tuple)) return PyErr_Format(PyExc_TypeError, "readings takes a tuple.");
  PyObject* result = PyList_New(0);
  for (PyObject* x : items_of(tuple)) {
    if (!result || !is_tensor(x)) break;
    PyObject* clock = tensors.clock.read(x);
    PyObject* pair = clock ? PyTuple_Pack(2, clock, storages.version.of(clock)) : nullptr;
    if (!pair || PyList_Append(result, pair) < 0) Py_CLEAR(result);
    Py_XDECREF(pair);
  }
  return result;
}

PyMethodDef functions[] = {{"register_types", register_types, METH_VARARGS, nullptr},
                           {"wrap", as_method(wrap), METH_FASTCALL, nullptr},
                           {"allocate", allocate, METH_O, nullptr},
                           {"signature", as_method(signature), METH_FASTCALL, nullptr},
                           {"edges", edges, METH_O, nullptr},
                           {"alias", alias, METH_O, nullptr},
                           {"readings", readings, METH_O, nullptr},
                           {}};

}  // namespace

bool is_tensor(PyObject* object) { return tensors.type && PyObject_TypeCheck(object, tensors.type); }

PyObject* locate_tensor(PyObject* tensor, void** address) {
  PyObject* storage = tensors.storage.read(tensor);
  if (!storage) return nullptr;
  const bool known = PyObject_TypeCheck(storage, storages.type);
  PyObject* memory = known ? storages.memory.of(storage) : nullptr;
  if (known && !memory) {  // Asking for it runs the recording that has taken it. The storage keeps what it answers.
    if (!(memory = PyObject_GetAttrString(storage, storages.memory.name))) return nullptr;
    Py_DECREF(memory);
  }
  if (!memory || !Py_IS_TYPE(memory, memory_type)) {
    return PyErr_Format(PyExc_RuntimeError, "a CPU kernel was given a tensor that has no memory on the CPU.");
  }
  PyObject* number = tensors.offset.read(tensor);
  if (!number) return nullptr;
  const Py_ssize_t offset = number == zero ? 0 : PyLong_AsSsize_t(number);
  if (offset == -1 && PyErr_Occurred()) return nullptr;
  *address = reinterpret_cast<MemoryObject*>(memory)->address + offset;
  return memory;
}

Py_ssize_t nbytes_of(PyObject* spec) {
  PyObject* number = PyObject_GetAttr(spec, nbytes_name);
  if (!number) return -1;
  const Py_ssize_t nbytes = PyNumber_AsSsize_t(number, nullptr);  // Saturates, so that any excess is a MemoryError.
  Py_DECREF(number);
  if (nbytes >= 0) return nbytes;
  if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%R has a negative size.", spec);
  return -1;
}

PyObject* allocate_tensor(PyObject* spec, Py_ssize_t nbytes) {
  PyObject* storage = new_storage(nbytes);
  if (!storage) return nullptr;
  PyObject* tensor = new_tensor(storage, spec, zero, storage);
  Py_DECREF(storage);
  return tensor;
}

PyObject* signature_of(PyObject* primitive, PyObject* params, PyObject* tuple) {
  if (!PyTuple_Check(tuple)) return PyErr_Format(PyExc_TypeError, "a primitive's inputs must be a tuple.");
  const Objects inputs = items_of(tuple);
  PyObject* key = PyTuple_New(2 + inputs.size());
  if (!key) return nullptr;
  PyTuple_SET_ITEM(key, 0, Py_NewRef(primitive));
  PyTuple_SET_ITEM(key, 1, Py_NewRef(params));
  for (size_t i = 0; i < inputs.size(); ++i) {
    PyObject* kind =
        is_tensor(inputs[i]) ? tensors.spec.read(inputs[i]) : reinterpret_cast<PyObject*>(Py_TYPE(inputs[i]));
    if (!kind) {
      Py_DECREF(key);
      return nullptr;
    }
    PyTuple_SET_ITEM(key, 2 + i, Py_NewRef(kind));
  }
  return key;
}

PyObject* view_of(PyObject* x, PyObject* spec, PyObject* shift) {
  if (!is_tensor(x)) return PyErr_Format(PyExc_TypeError, "expected a tensor, but got a %s.", Py_TYPE(x)->tp_name);
  PyObject* origin = tensors.origin.read(x);
  if (!origin) return nullptr;
  PyObject* base = origin == Py_None ? x : PyTuple_GET_ITEM(origin, 0);
  PyObject* offset = PyNumber_Add(tensors.offset.of(x), shift);
  PyObject* pair = offset ? PyTuple_Pack(2, base, tensors.edge.of(base)) : nullptr;
  PyObject* result = pair ? new_tensor(tensors.storage.of(x), spec, offset, tensors.clock.of(x)) : nullptr;
  if (result) std::swap(tensors.origin.of(result), pair);
  Py_XDECREF(pair);
  Py_XDECREF(offset);
  return result;
}

PyObject* edges_of(PyObject* inputs) { return edges(nullptr, inputs); }
PyObject* readings_of(PyObject* values) { return readings(nullptr, values); }
PyObject* alias_of(PyObject* tensor) { return alias(nullptr, tensor); }
void set_edge(PyObject* tensor, PyObject* edge) { Py_XSETREF(tensors.edge.of(tensor), Py_NewRef(edge)); }

bool add_tensor_functions(PyObject* module) {
  zero = PyLong_FromLong(0);
  nbytes_name = PyUnicode_InternFromString("nbytes");
  refresh_name = PyUnicode_InternFromString("_refresh_history");
  track_name = PyUnicode_InternFromString("track");
  return zero && nbytes_name && refresh_name && track_name && PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace danlu::python
