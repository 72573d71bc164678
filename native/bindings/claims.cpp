// The recorder's work for each operation: claiming storages, noting the call, and promising its results. The fields are
// described in `_graph/tape.py` and `_graph/pending.py`. No Python code runs in between, so no lock is needed.
#include "bindings/family.h"
#include "bindings/slot.h"

namespace danlu {
namespace {

namespace nb = nanobind;
using python::items_of;
using python::Slot;

struct {
  Slot storage{"_storage"}, spec{"_spec"}, offset{"_offset"}, clock{"_clock"}, edge{"_edge"}, origin{"_origin"},
      grad{"_grad"};
} tensors;
struct {
  Slot memory{"memory"}, version{"version"}, writes{"writes"}, layout{"private"}, claims{"claims"}, writer{"writer"},
      held{"held"}, size{"size"};
} storages;
struct {
  Slot closed{"closed"}, urgent{"urgent"}, log{"log"}, numbers{"numbers"}, sizes{"sizes"}, made{"made"}, taken{"taken"},
      sources{"sources"}, arguments{"arguments"}, mode{"mode"};
} tapes;
struct {
  Slot tensors{"tensors"}, numbers{"numbers"}, outputs{"outputs"}, single{"single"}, specs{"specs"};
} forms;

PyTypeObject *tensor_type, *storage_type, *pending_type, *failed_type, *leaf_type;
PyObject *layout_type, *zero, *nothing;
struct {
  PyObject *foreign, *exports, *ndim, *grad, *type, *reported, *pointer, *nbytes;
} names;

constexpr int kInput = -1, kWeight = -2;  // In place of a buffer's size.

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}
void check(int status) {
  if (status < 0) throw nb::python_error();
}
nb::object attribute(PyObject* owner, PyObject* name) { return checked(PyObject_GetAttr(owner, name)); }
nb::object number(Py_ssize_t value) { return checked(PyLong_FromSsize_t(value)); }
void set(const Slot& slot, PyObject* owner, nb::handle value) { Py_XSETREF(slot.of(owner), Py_XNewRef(value.ptr())); }
void count_one(const Slot& slot, PyObject* owner) { set(slot, owner, number(PyLong_AsSsize_t(slot.of(owner)) + 1)); }
void become(PyObject* storage, PyTypeObject* type) {
  check(PyObject_SetAttr(storage, names.type, reinterpret_cast<PyObject*>(type)));
}

// A collection could run a finalizer, and with it another thread.
struct NoCollection {
  ~NoCollection() {
    if (was_on) PyGC_Enable();
  }
  int was_on = PyGC_Disable();
};

// The tape's (buffer, first offset) for a storage, borrowed; or null.
PyObject* claim_of(PyObject* storage, PyObject* tape) {
  return Py_IS_TYPE(storage, pending_type) ? PyDict_GetItem(storages.claims.of(storage), tape) : nullptr;
}

// Of the CPU, or a GPU's `DeviceMemory`.
bool is_memory(PyObject* memory) {
  return Py_IS_TYPE(memory, python::memory_type) || PyObject_HasAttr(memory, names.pointer);
}

// Whether Python must first deal with another tape's claim, or with memory that can change unseen.
bool needs_care(PyObject* storage, PyObject* tape, bool writes) {
  if (Py_IS_TYPE(storage, pending_type)) {
    PyObject* writer = storages.writer.of(storage);
    if (writer == tape) return false;
    const bool own = claim_of(storage, tape);
    if (writer != Py_None || (writes && PyDict_GET_SIZE(storages.claims.of(storage)) > own)) return true;
  } else if (!Py_IS_TYPE(storage, storage_type) || !is_memory(storages.memory.of(storage))) {
    return true;
  }
  const bool exposed = attribute(storage, names.foreign).is(Py_True) || !attribute(storage, names.exports).is(zero);
  return exposed && tapes.urgent.of(tape) != Py_True;
}

// A parameter that is not being trained, or a vector such as a norm's statistics.
bool is_weight(PyObject* base, PyObject* storage, PyObject* tape) {
  PyObject* edge = tensors.edge.of(base);
  if (PySet_Contains(tapes.arguments.of(tape), storage) == 1) return false;
  if (edge != Py_None && attribute(tapes.mode.of(tape), names.grad).is(Py_True)) return false;
  if (!Py_IS_TYPE(base, tensor_type)) return true;
  if (edge != Py_None && Py_IS_TYPE(PyTuple_GET_ITEM(edge, 0), leaf_type)) return true;
  return PyLong_AsLong(attribute(tensors.spec.of(base), names.ndim).ptr()) <= 1;
}

// Claims the storage of a tensor that exists, as the tape's next buffer.
PyObject* take(PyObject* tape, PyObject* x) {
  PyObject *storage = tensors.storage.of(x), *origin = tensors.origin.of(x), *sources = tapes.sources.of(tape);
  PyObject* base = origin == Py_None ? x : PyTuple_GET_ITEM(origin, 0);
  const nb::handle offset = tensors.offset.of(x);
  const nb::object buffer = number(PyList_GET_SIZE(tapes.sizes.of(tape)));
  check(PyList_Append(tapes.sizes.of(tape), number(is_weight(base, storage, tape) ? kWeight : kInput).ptr()));
  if (!Py_IS_TYPE(storage, pending_type)) {
    PyObject* memory = storages.memory.of(storage);
    set(storages.claims, storage, nb::dict());
    set(storages.writer, storage, Py_None);
    const bool on_cpu = Py_IS_TYPE(memory, python::memory_type);
    set(storages.size, storage,
        on_cpu ? number(reinterpret_cast<python::MemoryObject*>(memory)->nbytes) : attribute(memory, names.nbytes));
    set(storages.held, storage, memory);
    become(storage, pending_type);
    set(storages.memory, storage, nb::handle());
  }
  const nb::tuple claim = nb::make_tuple(buffer, offset);
  const nb::tuple taken = nb::make_tuple(nb::handle(storage), nb::handle(storages.held.of(storage)), offset);
  check(PyDict_SetItem(tapes.taken.of(tape), buffer.ptr(), taken.ptr()));
  check(PyDict_SetItem(storages.claims.of(storage), tape, claim.ptr()));
  if (sources != Py_None) check(PyDict_SetItem(sources, buffer.ptr(), checked(PyWeakref_NewRef(base, nullptr)).ptr()));
  return claim.ptr();
}

// A tensor whose storage the tape will make, as its next buffer.
nb::object promise(PyObject* tape, PyObject* spec) {
  const Py_ssize_t nbytes = python::nbytes_of(spec);
  check(nbytes < 0 ? -1 : 0);
  const nb::object buffer = number(PyList_GET_SIZE(tapes.sizes.of(tape))), size = number(nbytes);
  const nb::dict claims;
  check(PyDict_SetItem(claims.ptr(), tape, nb::make_tuple(buffer, nb::handle(zero)).ptr()));
  const nb::object storage = checked(pending_type->tp_alloc(pending_type, 0));
  for (Slot* slot : {&storages.version, &storages.writes}) slot->fill(storage.ptr(), zero);
  for (Slot* slot : {&storages.layout, &storages.held}) slot->fill(storage.ptr(), Py_None);
  storages.claims.fill(storage.ptr(), claims.ptr());
  storages.writer.fill(storage.ptr(), tape);
  storages.size.fill(storage.ptr(), size.ptr());
  check(PyList_Append(tapes.sizes.of(tape), size.ptr()));
  check(PyDict_SetItem(tapes.made.of(tape), buffer.ptr(), checked(PyWeakref_NewRef(storage.ptr(), nullptr)).ptr()));
  nb::object result = checked(tensor_type->tp_alloc(tensor_type, 0));
  for (Slot* slot : {&tensors.storage, &tensors.clock}) slot->fill(result.ptr(), storage.ptr());
  for (Slot* slot : {&tensors.edge, &tensors.origin, &tensors.grad}) slot->fill(result.ptr(), Py_None);
  tensors.spec.fill(result.ptr(), spec);
  tensors.offset.fill(result.ptr(), zero);
  return result;
}

nb::object append(nb::handle tape_object, nb::handle form, const nb::tuple& inputs, nb::handle into) {
  PyObject* tape = tape_object.ptr();
  const python::Objects given = items_of(inputs.ptr()), places = items_of(forms.tensors.of(form.ptr()));
  const python::Objects specs = items_of(forms.outputs.of(form.ptr()));
  const auto operand = [&](PyObject* pair) {
    const size_t place = PyLong_AsSize_t(PyTuple_GET_ITEM(pair, 0));
    return place < given.size() ? given[place] : into.ptr();
  };
  const auto writes = [](PyObject* pair) { return PyTuple_GET_ITEM(pair, 1) == Py_True; };
  const nb::object results = checked(PyTuple_New(specs.size()));
  {
    const NoCollection no_collection;
    if (tapes.closed.of(tape) == Py_True) return number(-1);
    PyObject* const* planned = items_of(forms.specs.of(form.ptr())).data();
    for (PyObject* pair : places) {
      if (!python::is_tensor(operand(pair))) throw nb::type_error("the operands do not have the form's signature.");
      if (tensors.spec.of(operand(pair)) != *planned++) return number(-2);
      if (needs_care(tensors.storage.of(operand(pair)), tape, writes(pair)))
        return nb::borrow(PyTuple_GET_ITEM(pair, 0));
    }
    for (PyObject* place : items_of(forms.numbers.of(form.ptr()))) {
      int overflow = 0;
      if (PyObject* x = given[PyLong_AsSize_t(place)]; PyLong_Check(x)) PyLong_AsLongLongAndOverflow(x, &overflow);
      if (overflow) return nb::borrow(place);
    }
    const nb::object entry = checked(PyTuple_New(3 + 2 * places.size()));
    const auto put = [&](size_t place, nb::object value) {
      PyTuple_SET_ITEM(entry.ptr(), place, value.release().ptr());
    };
    for (size_t i = 0; i < places.size(); ++i) {
      PyObject *x = operand(places[i]), *storage = tensors.storage.of(x), *claim = claim_of(storage, tape);
      if (!claim) claim = take(tape, x);
      put(3 + 2 * i, nb::borrow(PyTuple_GET_ITEM(claim, 0)));
      put(4 + 2 * i, checked(PyNumber_Subtract(tensors.offset.of(x), PyTuple_GET_ITEM(claim, 1))));
      if (!writes(places[i])) continue;
      set(storages.writer, storage, tape);
      if (!into.is_none() && i + 1 == places.size()) continue;  // The caller counts the write to a target.
      count_one(storages.version, tensors.clock.of(x));
      count_one(storages.writes, storage);
    }
    put(0, nb::borrow(form));
    put(1, number(PyList_GET_SIZE(tapes.sizes.of(tape))));
    put(2, number(PyList_GET_SIZE(tapes.numbers.of(tape))));
    for (PyObject* place : items_of(forms.numbers.of(form.ptr()))) {
      check(PyList_Append(tapes.numbers.of(tape), given[PyLong_AsSize_t(place)]));
    }
    for (size_t i = 0; i < specs.size(); ++i)
      PyTuple_SET_ITEM(results.ptr(), i, promise(tape, specs[i]).release().ptr());
    check(PyList_Append(tapes.log.of(tape), entry.ptr()));
  }
  for (PyObject* y : items_of(results.ptr())) {
    if (attribute(tensors.spec.of(y), names.reported).is_none()) continue;
    set(storages.layout, tensors.storage.of(y), checked(PyObject_CallOneArg(layout_type, y)));
  }
  if (!into.is_none()) return nb::borrow(into);
  return forms.single.of(form.ptr()) == Py_True ? nb::borrow(PyTuple_GET_ITEM(results.ptr(), 0)) : results;
}

void release(nb::handle tape, const nb::list& held, const nb::dict& results, nb::handle failure) {
  for (nb::handle each : held) {
    PyObject *storage = each.ptr(), *claim = claim_of(storage, tape.ptr());
    if (!claim) continue;
    // Another thread may have filled a cache since the write was recorded and counted.
    if (storages.writer.of(storage) == tape.ptr() && storages.held.of(storage) != Py_None)
      count_one(storages.writes, storage);
    if (storages.held.of(storage) == Py_None) {
      PyObject* made = PyDict_GetItem(results.ptr(), PyTuple_GET_ITEM(claim, 0));
      set(storages.held, storage, made ? made : failure.ptr());
    }
    if (PyDict_GET_SIZE(storages.claims.of(storage)) > 1) {
      check(PyDict_DelItem(storages.claims.of(storage), tape.ptr()));
      continue;
    }
    const bool failed = !is_memory(storages.held.of(storage));
    become(storage, failed ? failed_type : storage_type);
    if (!failed) storages.memory.of(storage) = std::exchange(storages.held.of(storage), Py_NewRef(Py_None));
    set(storages.claims, storage, nothing);
    set(storages.writer, storage, Py_None);
  }
}

void register_types(nb::handle tensor, nb::handle storage, nb::handle pending, nb::handle failed, nb::handle leaf,
                    nb::handle layout, nb::handle tape, nb::handle form) {
  const auto find = [](nb::handle type, std::initializer_list<Slot*> slots) {
    for (Slot* slot : slots) check(slot->find_in(type.ptr()) ? 0 : -1);
  };
  auto& t = tensors;
  auto& s = storages;
  find(tensor, {&t.storage, &t.spec, &t.offset, &t.clock, &t.edge, &t.origin, &t.grad});
  find(storage, {&s.memory, &s.version, &s.writes, &s.layout, &s.claims, &s.writer, &s.held, &s.size});
  find(tape, {&tapes.closed, &tapes.urgent, &tapes.log, &tapes.numbers, &tapes.sizes, &tapes.made, &tapes.taken,
              &tapes.sources, &tapes.arguments, &tapes.mode});
  find(form, {&forms.tensors, &forms.numbers, &forms.outputs, &forms.single, &forms.specs});
  const auto kept = [](nb::handle type) { return reinterpret_cast<PyTypeObject*>(Py_NewRef(type.ptr())); };
  tensor_type = kept(tensor), storage_type = kept(storage), pending_type = kept(pending);
  failed_type = kept(failed), leaf_type = kept(leaf), layout_type = Py_NewRef(layout.ptr());
  zero = PyLong_FromLong(0), nothing = PyTuple_New(0);
  const auto name = PyUnicode_InternFromString;
  names = {name("foreign"),   name("exports"),  name("ndim"),    name("grad"),
           name("__class__"), name("reported"), name("pointer"), name("nbytes")};
}

const Family family("claims", [](nb::module_& m) {
  m.def("register_types", register_types);
  m.def("append", append, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  m.def("release", release);
  m.def("promise", [](nb::handle tape, nb::handle spec) -> nb::object {
    const NoCollection no_collection;
    return tapes.closed.of(tape.ptr()) == Py_True ? nb::none() : promise(tape.ptr(), spec.ptr());
  });
});

}  // namespace
}  // namespace danlu
