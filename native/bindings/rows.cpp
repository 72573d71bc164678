// Moves the rows of `autobatch` between batches. Where they lie differs from call to call, so no plan would be reused.
// Every row is contiguous, and `step` bytes lead from one row of a tensor to the next.
#include <cstring>

#include "bindings/tape.h"

namespace danlu::autobatch {
namespace {

char* address_of(nb::handle tensor) {
  void* address = nullptr;
  if (!python::is_tensor(tensor.ptr())) throw nb::type_error("expected a tensor.");
  if (!python::locate_tensor(tensor.ptr(), &address)) throw nb::python_error();
  return static_cast<char*>(address);
}

Py_ssize_t nbytes_of(nb::handle spec) {
  const Py_ssize_t nbytes = python::nbytes_of(spec.ptr());
  if (nbytes < 0) throw nb::python_error();
  return nbytes;
}

nb::object allocate(nb::handle spec) { return checked(python::allocate_tensor(spec.ptr(), nbytes_of(spec))); }

std::span<const Pick> picks_in(const nb::bytes& picks) {
  return {static_cast<const Pick*>(picks.data()), picks.size() / sizeof(Pick)};
}

// A new tensor of `spec` with the picked rows of `sources`.
nb::object gather(nb::handle spec, nb::list sources, nb::list steps, nb::bytes picked) {
  std::vector<std::pair<const char*, int64_t>> starts;
  for (size_t i = 0; i < sources.size(); ++i) starts.emplace_back(address_of(sources[i]), nb::cast<int64_t>(steps[i]));
  const std::span<const Pick> picks = picks_in(picked);
  nb::object result = allocate(spec);
  const size_t width = nbytes_of(spec) / picks.size();
  char* row = address_of(result);
  for (const Pick& pick : picks) {
    const auto [start, step] = starts.at(pick.source);
    std::memcpy(row, start + pick.row * step, width);
    row += width;
  }
  return result;
}

template <class T>
void add_row(char* total, const char* row, size_t width) {
  T* __restrict sums = reinterpret_cast<T*>(total);
  const T* __restrict terms = reinterpret_cast<const T*>(row);
  const size_t count = width / sizeof(T);
  size_t i = 0;
  for (; i + 8 <= count; i += 8) {  // Blocks of a fixed length are vectorised at the bindings' -O2.
    for (size_t j = i; j < i + 8; ++j) sums[j] += terms[j];
  }
  for (; i < count; ++i) sums[i] += terms[i];
}

// The adjoint of `gather`, for the rows of `g` that are flagged `live`. An entry of `totals` is a contiguous tensor, a
// spec that becomes zeros when it is first needed, or None; one of `reached` is None or gets a flag for each row hit.
void scatter(nb::handle g, int64_t step, size_t width, bool is_double, nb::bytes picked, nb::bytearray live,
             nb::list totals, nb::list reached) {
  std::vector<char*> starts(totals.size());
  const std::span<const Pick> picks = picks_in(picked);
  const char* rows = address_of(g);
  for (size_t i = 0; i < picks.size(); ++i) {
    const Pick& pick = picks[i];
    char*& start = starts.at(pick.source);
    const nb::handle total = PyList_GET_ITEM(totals.ptr(), pick.source);
    if (!live.c_str()[i] || total.is_none()) continue;
    if (!start && python::is_tensor(total.ptr())) start = address_of(total);
    if (!start) {
      const nb::object zeros = allocate(total);
      std::memset(start = address_of(zeros), 0, nbytes_of(total));
      totals[pick.source] = zeros;
    }
    (is_double ? add_row<double> : add_row<float>)(start + pick.row * width, rows + int64_t(i) * step, width);
    PyObject* flags = PyList_GET_ITEM(reached.ptr(), pick.source);
    if (flags != Py_None) PyByteArray_AS_STRING(flags)[pick.row] = 1;
  }
}

// Turns a pending tensor into an ordinary one on the memory of `source`. Nothing can interrupt that.
void fulfil(nb::handle pending, nb::handle source, nb::handle edge, nb::handle origin) {
  if (!Py_IS_TYPE(pending.ptr(), slots.pending) || !python::is_tensor(source.ptr()) || !slot(source, slots.storage)) {
    throw nb::type_error("expected a pending tensor and an ordinary one.");
  }
  static PyObject* const class_name = PyUnicode_InternFromString("__class__");
  if (PyObject_SetAttr(pending.ptr(), class_name, reinterpret_cast<PyObject*>(slots.plain))) throw nb::python_error();
  for (Py_ssize_t offset : {slots.storage, slots.spec, slots.offset, slots.clock}) {
    Py_XSETREF(slot(pending, offset), Py_NewRef(slot(source, offset)));
  }
  slot(pending, slots.edge) = Py_NewRef(edge.ptr());
  slot(pending, slots.origin) = Py_NewRef(origin.ptr());
  Py_XSETREF(slot(pending, slots.grad), Py_NewRef(Py_None));
}

// Fulfils each (row, pending tensor) with a copy of its row. With a `node`, its edge is (node, first + row).
void hand_out(nb::list held, nb::handle batch, int64_t step, nb::handle node, int64_t first) {
  const char* rows = address_of(batch);
  for (nb::handle pair : held) {
    const int64_t row = nb::cast<int64_t>(pair[0]);
    const nb::object pending = pair[1], spec = nb::borrow(slot(pending, slots.spec)), copy = allocate(spec);
    std::memcpy(address_of(copy), rows + row * step, nbytes_of(spec));
    fulfil(pending, copy, node.is_none() ? nb::none() : nb::object(nb::make_tuple(node, first + row)), nb::none());
  }
}

}  // namespace

void define_rows(nb::module_& m) {
  using nb::arg;
  m.def("gather", gather);
  m.def("scatter", scatter);
  m.def("fulfil", fulfil, arg(), arg(), arg().none(), arg().none());
  m.def("hand_out", hand_out, arg(), arg(), arg(), arg().none(), arg());
}

}  // namespace danlu::autobatch
