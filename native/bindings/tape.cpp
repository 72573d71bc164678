// The interceptor of `autobatch`: notes a call and returns pending tensors, without running Python code.
#include "bindings/tape.h"

#include <frameobject.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <unordered_map>
#include <unordered_set>

namespace danlu::autobatch {

TensorSlots slots;

namespace {

using Identity = std::array<uintptr_t, 5>;

uintptr_t word(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }
uintptr_t word(uintptr_t number) { return number; }

size_t hash_of(const auto& items) {
  uint64_t hash = 0;
  for (auto item : items) hash = (std::rotl(hash, 23) ^ word(item)) * 0x9E3779B97F4A7C15;
  return hash >> 32;
}

struct IdentityHash {
  size_t operator()(const Identity& words) const { return hash_of(words); }
};

// Where a class with `__slots__` keeps one of them.
Py_ssize_t offset_of(nb::handle type, const char* name) {
  const nb::object descriptor = type.attr(name);
  if (!Py_IS_TYPE(descriptor.ptr(), &PyMemberDescr_Type)) throw nb::type_error("expected a class with slots.");
  return reinterpret_cast<PyMemberDescrObject*>(descriptor.ptr())->d_member->offset;
}

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

class Tape {
 public:
  Tape(nb::object mode, nb::dict signatures, nb::object describe, nb::object otherwise, nb::object alias,
       nb::str package)
      : mode_(mode),
        signatures_(signatures),
        describe_(describe),
        otherwise_(otherwise),
        alias_(alias),
        package_(package) {}

  nb::object record(nb::handle primitive, nb::tuple inputs, nb::handle params, nb::handle into) {
    while (into.is_none() && !recording.is_none() && is_alone()) {
      // Python code may run until the call is appended, and with it another thread that takes the tape.
      const nb::object started = recording;
      if (young_.size() >= 64) forget_the_dropped();
      const bool grad = slot(mode_, grad_) == Py_True;
      operands_.clear();
      key_.assign({primitive.ptr(), params.ptr(), grad ? Py_True : Py_False});
      for (PyObject* x : python::items_of(inputs.ptr())) {
        const bool is_tensor = python::is_tensor(x);
        const int value = is_tensor ? value_of_tensor(x) : value_of_number(x);
        if (value < 0 || !recording.is(started)) break;
        operands_.push_back(value);
        key_.push_back(is_tensor ? slot(x, slots.spec) : reinterpret_cast<PyObject*>(Py_TYPE(x)));
        if (grad && tape_.values[value].requires_grad) key_.push_back(Py_True);
      }
      if (!recording.is(started)) continue;
      if (operands_.size() < inputs.size()) break;
      Call call{};
      call.keeps_signature = signature_of(inputs);
      if (call.keeps_signature.is_none()) break;
      call.signature = nb::inst_ptr<Signature>(call.keeps_signature);
      if (call.signature->traced) note_line(call);
      nb::tuple outputs = blank_outputs(*call.signature);
      if (!recording.is(started)) continue;
      // Nothing is gained by deferring a view of a constant: equal ones are recognised by their memory.
      if (call.signature->view) {
        const Value& base = tape_.values[operands_[0]];
        if (base.call < 0 && !(grad && base.requires_grad)) break;
      }
      return append(std::move(call), outputs);
    }
    return otherwise_(recording, primitive, inputs, params, into);
  }

  // Empties the tape, and gives the agenda of what was on it.
  nb::object take(nb::object next) {
    Calls taken = std::exchange(tape_, {});
    known_.clear();
    young_.clear();
    read_.clear();
    std::swap(recording, next);
    return make_agenda(std::move(taken));
  }

  bool reads(nb::handle storage) const { return read_.contains(storage.ptr()); }

  // Whether a pending tensor of this recording requires grad.
  bool requires_grad(nb::handle x) const {
    if (!Py_IS_TYPE(x.ptr(), slots.pending) || slot(x, slots.grad) != recording.ptr()) throw nb::key_error();
    return tape_.values[PyLong_AsLong(slot(x, slots.offset))].requires_grad;
  }

  nb::object recording = nb::none();

 private:
  static nb::object attribute(nb::handle object, nb::handle name) {
    return checked(PyObject_GetAttr(object.ptr(), name.ptr()));
  }

  bool is_alone() const {
    return std::ranges::all_of(other_stages_, [&](Py_ssize_t offset) { return PyObject_Not(slot(mode_, offset)); });
  }

  // Most pending tensors die young. Freeing them soon keeps the cache warm and the garbage collector asleep.
  void forget_the_dropped() {
    std::vector<nb::object> dropped;
    dropped.reserve(young_.size());
    for (int number : young_) {
      if (nb::object& owner = tape_.values[number].owner; Py_REFCNT(owner.ptr()) == 1)
        dropped.push_back(std::move(owner));
    }
    young_.clear();
  }

  int remember(const Identity& identity, Value value) {
    tape_.values.push_back(std::move(value));
    return known_[identity] = tape_.values.size() - 1;
  }

  // -1 for anything but None and Python's own real numbers of 64 bits.
  int value_of_number(PyObject* x) {
    Identity identity{0, word(Py_TYPE(x))};
    int overflow = 0;
    if (PyFloat_CheckExact(x)) {
      identity[2] = std::bit_cast<uint64_t>(PyFloat_AS_DOUBLE(x));
    } else if (PyLong_CheckExact(x) || PyBool_Check(x)) {
      identity[2] = PyLong_AsLongLongAndOverflow(x, &overflow);
      if (overflow > 0) identity[2] = PyLong_AsUnsignedLongLong(x), identity[3] = 1;  // Dropout's keys.
      if (overflow < 0 || (overflow && PyErr_Occurred())) return PyErr_Clear(), -1;
    } else if (x != Py_None) {
      return -1;
    }
    if (auto found = known_.find(identity); found != known_.end()) return found->second;
    Value value;
    value.owner = value.source = nb::borrow(x);
    value.number = true;
    return remember(identity, std::move(value));
  }

  // -1 for a tensor whose memory can change unseen. Of any other from outside the tape keeps an alias, which stays as
  // it is when the program gives the tensor other data or another history.
  int value_of_tensor(PyObject* x) {
    if (Py_IS_TYPE(x, slots.pending) && slot(x, slots.grad) == recording.ptr()) {
      return PyLong_AsLong(slot(x, slots.offset));
    }
    const nb::object storage = attribute(x, storage_name_);
    if (slot(x, slots.origin) != Py_None) attribute(x, history_name_)();
    const Identity identity{word(storage.ptr()), word(slot(x, slots.spec)), word(slot(x, slots.edge)),
                            word(slot(x, slots.clock)), uintptr_t(PyLong_AsSsize_t(slot(x, slots.offset)))};
    const auto found = known_.find(identity);
    const int known = found == known_.end() ? -1 : found->second;
    if (known >= 0 && tape_.values[known].read) return known;  // Exposing it would have emptied the tape.
    if (attribute(storage, foreign_name_).is(Py_True) || PyObject_IsTrue(attribute(storage, exports_name_).ptr())) {
      return -1;
    }
    if (known >= 0) return known;
    Value value;
    value.owner = nb::borrow(x);
    value.source = alias_(nb::handle(x));
    Py_SETREF(slot(value.source, slots.edge), Py_NewRef(slot(x, slots.edge)));
    value.requires_grad = slot(x, slots.edge) != Py_None;
    return remember(identity, std::move(value));
  }

  // A call without params is recognised by the addresses in its key, before any tuple is made and hashed.
  nb::object signature_of(nb::handle inputs) {
    const Py_ssize_t count = PyDict_GET_SIZE(signatures_.ptr());
    if (count < std::exchange(signature_count_, count)) recent_ = {};  // Python has withdrawn some.
    Recent& recent = recent_[hash_of(key_) % recent_.size()];
    if (recent.key.is_valid() && std::ranges::equal(key_, python::items_of(recent.key.ptr()))) return recent.signature;
    const nb::object key = checked(PyTuple_New(key_.size()));
    for (size_t i = 0; i < key_.size(); ++i) PyTuple_SET_ITEM(key.ptr(), i, Py_NewRef(key_[i]));
    std::string needs;
    for (int value : operands_) needs.push_back(tape_.values[value].requires_grad);
    nb::object signature = nb::borrow(PyDict_GetItemWithError(signatures_.ptr(), key.ptr()));
    if (PyErr_Occurred()) throw nb::python_error();
    if (!signature.is_valid()) {
      signature = describe_(key, key[0], inputs, key[1], nb::bytes(needs.data(), needs.size()));
      signature_count_ = PyDict_GET_SIZE(signatures_.ptr());
    }
    if (PyObject_Not(key_[1])) recent = {key, signature};
    return signature;
  }

  // The innermost line outside danlu.
  void note_line(Call& call) const {
    nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
    while (frame.is_valid()) {
      auto* current = reinterpret_cast<PyFrameObject*>(frame.ptr());
      call.code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(current)));
      PyObject* file = reinterpret_cast<PyCodeObject*>(call.code.ptr())->co_filename;
      if (PyUnicode_Tailmatch(file, package_.ptr(), 0, PY_SSIZE_T_MAX, -1) != 1) {
        call.line = PyFrame_GetLineNumber(current);
        return;
      }
      frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(current)));
    }
  }

  static nb::tuple blank_outputs(const Signature& signature) {
    const python::Objects specs = python::items_of(signature.specs.ptr());
    nb::tuple outputs = nb::steal<nb::tuple>(checked(PyTuple_New(specs.size())).release());
    for (size_t i = 0; i < specs.size(); ++i) {
      PyTuple_SET_ITEM(outputs.ptr(), i, new_pending(specs[i]).release().ptr());
    }
    return outputs;
  }

  nb::object append(Call call, const nb::tuple& outputs) {
    const Signature& signature = *call.signature;
    call.first_input = tape_.operands.size(), call.inputs = operands_.size();
    call.first_output = tape_.values.size(), call.outputs = outputs.size();
    const char* differentiable = signature.differentiable.c_str();
    for (PyObject* output : python::items_of(outputs.ptr())) {
      slot(output, slots.offset) = checked(PyLong_FromSize_t(tape_.values.size())).release().ptr();
      slot(output, slots.grad) = Py_NewRef(recording.ptr());
      young_.push_back(tape_.values.size());
      Value& value = tape_.values.emplace_back();
      value.owner = nb::borrow(output);
      value.call = tape_.calls.size();
      value.requires_grad = *differentiable++;
    }
    for (int number : operands_) {
      Value& value = tape_.values[number];
      if (value.call >= 0 || value.number || std::exchange(value.read, true)) continue;
      read_.insert(slot(value.source, slots.storage));
    }
    tape_.operands.insert(tape_.operands.end(), operands_.begin(), operands_.end());
    tape_.calls.push_back(std::move(call));
    return nb::borrow(signature.single ? PyTuple_GET_ITEM(outputs.ptr(), 0) : outputs.ptr());
  }

  struct Recent {
    nb::object key, signature;
  };

  Calls tape_;
  std::vector<int> operands_;  // These two describe the call that is being recorded.
  std::vector<PyObject*> key_;
  std::array<Recent, 128> recent_;
  Py_ssize_t signature_count_ = 0;
  std::vector<int> young_;
  std::unordered_map<Identity, int, IdentityHash> known_;
  std::unordered_set<PyObject*> read_;
  const nb::object mode_, signatures_, describe_, otherwise_, alias_, package_;
  const nb::object storage_name_ = interned("_storage"), history_name_ = interned("_history"),
                   foreign_name_ = interned("foreign"), exports_name_ = interned("exports");
  const Py_ssize_t grad_ = offset_of(mode_.type(), "grad");
  const Py_ssize_t other_stages_[3] = {offset_of(mode_.type(), "interceptors"), offset_of(mode_.type(), "packers"),
                                       offset_of(mode_.type(), "observers")};
};

void register_classes(nb::type_object plain, nb::type_object pending) {
  const auto offset = [&](const char* name) { return offset_of(plain, name); };
  const auto kept = [](nb::handle type) { return reinterpret_cast<PyTypeObject*>(Py_NewRef(type.ptr())); };
  slots = {kept(plain),      kept(pending),   offset("_storage"), offset("_spec"), offset("_offset"),
           offset("_clock"), offset("_edge"), offset("_origin"),  offset("_grad")};
}

const Family family("autobatch", [](nb::module_& m) {
  using namespace nb::literals;
  m.def("register_classes", register_classes);
  nb::class_<Signature>(m, "Signature")
      .def(
          "__init__",
          [](Signature* self, nb::object details, nb::tuple specs, nb::bytes differentiable, nb::bytes sharing,
             bool single, bool view, bool merges, bool traced) {
            static unsigned count = 0;
            new (self) Signature{details, specs, differentiable, sharing, single, view, merges, traced, int(count++)};
          },
          "details"_a, "specs"_a, "differentiable"_a, "sharing"_a, "single"_a, "view"_a, "merges"_a, "traced"_a);
  nb::class_<Tape>(m, "Tape")
      .def(nb::init<nb::object, nb::dict, nb::object, nb::object, nb::object, nb::str>())
      .def("record", &Tape::record, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("take", &Tape::take, nb::arg().none())
      .def("reads", &Tape::reads)
      .def("requires_grad", &Tape::requires_grad)
      .def_ro("recording", &Tape::recording);
  define_agenda(m);
  define_rows(m);
});

}  // namespace
}  // namespace danlu::autobatch
