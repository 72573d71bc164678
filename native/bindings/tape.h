// What `autobatch` has deferred: tape.cpp records it, agenda.cpp orders it into batches, and rows.cpp moves the rows.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bindings/family.h"

namespace danlu::autobatch {

namespace nb = nanobind;

// Whether calls must agree on an operand in order to share a batch.
enum class Sharing : uint8_t { Never, IfReused, IfMostUsed, Always };

// What Python has worked out, once, about the calls of one signature.
struct Signature {
  nb::object details;
  nb::tuple specs;           // Of the outputs.
  nb::bytes differentiable;  // A flag for each output.
  nb::bytes sharing;         // A `Sharing` for each input.
  bool single, view;
  bool merges;  // Equal calls whose results nobody holds may run once.
  bool traced;  // It can fail on values, so a call remembers its line.
  int serial;
};

// A number, a tensor from outside, or an output of a call.
struct Value {
  nb::object owner;   // The tensor that the program was given, or gave; null once it has let go of a pending one.
  nb::object source;  // Once it is known: the number or tensor itself, or the batch of which it is `row`.
  int row = -1;
  int call = -1;
  bool number = false;
  bool read = false;  // It is from outside, and a call on the tape reads it.
  bool requires_grad = false;
};

struct Call {
  nb::object keeps_signature;
  const Signature* signature;
  int first_input, inputs, first_output, outputs;
  nb::object code;
  int line = 0;
};

struct Calls {
  std::vector<Value> values;
  std::vector<Call> calls;
  std::vector<int> operands;

  std::span<int> inputs_of(const Call& call) { return {operands.data() + call.first_input, size_t(call.inputs)}; }
};

// Where one row of an operand comes from: a place in a list of sources, and a row there.
struct Pick {
  int32_t source, row;
};

// The slots of a tensor. While it is pending, `offset` holds the number of its value and `grad` its recording; the
// others but `spec` are unset, so whoever reads them finds the properties of the pending class.
struct TensorSlots {
  PyTypeObject *plain, *pending;
  Py_ssize_t storage, spec, offset, clock, edge, origin, grad;
};
extern TensorSlots slots;

inline PyObject*& slot(nb::handle tensor, Py_ssize_t offset) {
  return *reinterpret_cast<PyObject**>(reinterpret_cast<char*>(tensor.ptr()) + offset);
}

inline nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

inline nb::object new_pending(nb::handle spec) {
  nb::object result = checked(slots.pending->tp_alloc(slots.pending, 0));
  slot(result, slots.spec) = spec.inc_ref().ptr();
  return result;
}

nb::object make_agenda(Calls calls);
void define_agenda(nb::module_& m);
void define_rows(nb::module_& m);

}  // namespace danlu::autobatch
