// The executor of the graph modes, and the snapshots that guard a replay.
#include "runtime/executor.h"

#include <exception>
#include <stdexcept>

#include "bindings/family.h"
#include "bindings/kernel_object.h"
#include "runtime/sanitizers.h"

namespace danlu {
namespace {

namespace nb = nanobind;

const Kernel* kernel_or_null(nb::handle object) {
  if (object.is_none()) return nullptr;
  if (!Py_IS_TYPE(object.ptr(), python::kernel_type)) throw nb::type_error("a stage needs a Kernel or None.");
  return python::kernel_of(object.ptr());
}

int64_t integer(nb::handle object) { return nb::cast<int64_t>(object); }

struct Stages {
  Stages(const nb::list& given, int64_t slots) : kernels(given), slots(slots) {
    for (nb::handle entry : given) {
      Stage stage{kernel_or_null(entry[0]), {}, kernel_or_null(entry[2]), integer(entry[3])};
      for (nb::handle pair : nb::object(entry[1])) stage.operands.push_back({integer(pair[0]), integer(pair[1])});
      bool fits = !stage.packed_kernel || (stage.packed_slot >= 0 && stage.packed_slot < slots);
      for (const TableEntry& operand : stage.operands) fits &= operand.slot < slots;
      for (nb::handle extent : nb::len(entry) > 4 ? nb::object(entry[4]) : nb::tuple()) {
        const int64_t slot = arena = integer(extent[0]);
        stage.temporaries.push_back({slot, integer(extent[1]), integer(extent[2])});
        fits &= slot >= 0 && slot < slots;
      }
      if (!fits) throw std::out_of_range("a stage names a slot outside the table.");
      long_running |= stage.kernel && (cost += stage.kernel->cost()) >= python::kCostThatReleasesGil;
      if (long_running) cost = 0;
      stages.push_back(std::move(stage));
    }
  }

  nb::tuple kernels;  // Keeps them alive.
  int64_t slots, cost = 0;
  int64_t arena = -1;  // The slot of the temporaries, if the stages list them.
  bool long_running = false;
  std::vector<Stage> stages;
};

// The caller keeps the stages and the values alive for as long as it advances the run.
struct Run {
  Run(const Stages& program, const nb::list& values, const nb::list& shifts)
      : program(program), table(program.slots), seconds(program.stages.size()) {
    if (values.size() != table.size() || shifts.size() > table.size()) {
      throw std::invalid_argument("the table does not have the size that the stages expect.");
    }
    for (size_t slot = 0; slot < table.size(); ++slot) {
      if (!python::read_argument(PyList_GET_ITEM(values.ptr(), slot), slot, table[slot])) throw nb::python_error();
      if (slot < shifts.size()) table[slot].pointer = table[slot].as<char>() + integer(shifts[slot]);
    }
    if (program.arena < 0) return;
    sanitizers::forbid(table[program.arena].pointer, integer(values[program.arena].attr("nbytes")));
  }

  // The GIL is not taken back in a destructor: at exit, Python ends a daemon thread by unwinding from that very call.
  size_t advance() {
    std::exception_ptr error;
    PyThreadState* state = program.long_running ? PyEval_SaveThread() : nullptr;
    try {
      execute(program.stages, table, place, seconds);
    } catch (...) {
      error = std::current_exception();
    }
    if (state) PyEval_RestoreThread(state);
    if (error) std::rethrow_exception(error);
    return place;
  }

  const Stages& program;
  std::vector<Argument> table;
  std::vector<double> seconds;
  size_t place = 0;
};

// The same object, or equal integers, floats or strings.
bool is_same(PyObject* now, PyObject* then) {
  if (now == then) return true;
  if (!now || Py_TYPE(now) != Py_TYPE(then)) return false;
  const bool plain = PyLong_CheckExact(now) || PyFloat_CheckExact(now) || PyUnicode_CheckExact(now);
  return plain && PyObject_RichCompareBool(now, then, Py_EQ) == 1;
}

bool has_contents(PyObject* container, python::Objects then) {
  if (PyList_Check(container)) {
    if (static_cast<size_t>(PyList_GET_SIZE(container)) != then.size()) return false;
    for (size_t i = 0; i < then.size(); ++i) {
      if (!is_same(PyList_GET_ITEM(container, i), then[i])) return false;
    }
    return true;
  }
  if (!PyDict_Check(container) || static_cast<size_t>(2 * PyDict_GET_SIZE(container)) != then.size()) return false;
  PyObject *key, *value;
  Py_ssize_t position = 0;
  for (size_t i = 0; PyDict_Next(container, &position, &key, &value); i += 2) {
    if (!is_same(key, then[i]) || !is_same(value, then[i + 1])) return false;
  }
  return true;
}

// A fact is (kind, owner, key, value), where the kind is 0 for contents, 1 for an attribute and 2 for a dict's item.
bool holds(PyObject* fact) {
  if (!PyTuple_Check(fact) || PyTuple_GET_SIZE(fact) != 4) throw nb::type_error("a fact is a tuple of four.");
  const python::Objects parts = python::items_of(fact);
  const long kind = PyLong_AsLong(parts[0]);
  if (kind == 0) return PyTuple_Check(parts[3]) && has_contents(parts[1], python::items_of(parts[3]));
  PyObject* now = kind == 1 ? PyObject_GetAttr(parts[1], parts[2]) : Py_XNewRef(PyDict_GetItem(parts[1], parts[2]));
  if (!now && PyErr_Occurred()) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    PyErr_Clear();
  }
  const bool same = is_same(now, parts[3]);
  Py_XDECREF(now);
  return same;
}

const Family family("executor", [](nb::module_& m) {
  m.attr("fences_temporaries") = sanitizers::exposing_overruns();
  nb::class_<Stages>(m, "Stages").def(nb::init<const nb::list&, int64_t>());
  nb::class_<Run>(m, "Run")
      .def(nb::init<const Stages&, const nb::list&, const nb::list&>())
      .def("advance", &Run::advance)
      .def_rw("place", &Run::place)
      .def("seconds", [](const Run& run, size_t place) { return run.seconds.at(place); });
  m.def("place_in_arena", [](const nb::list& given) {
    std::vector<Lifetime> buffers;
    for (nb::handle entry : given) buffers.push_back({integer(entry[0]), integer(entry[1]), integer(entry[2])});
    nb::list offsets;
    for (int64_t offset : place_in_arena(buffers)) offsets.append(offset);
    return offsets;
  });
  m.def("first_false", [](const nb::tuple& facts) -> nb::object {
    for (PyObject* fact : python::items_of(facts.ptr())) {
      if (!holds(fact)) return nb::borrow(fact);
    }
    return nb::none();
  });
});

}  // namespace
}  // namespace danlu
