// `Kernel`: turns Python objects into a kernel's arguments, runs it, and turns its exceptions into Python's.
#include "bindings/kernel_object.h"

#include <cxxabi.h>

#include <cmath>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <typeinfo>
#include <vector>

namespace danlu::python {

PyTypeObject* kernel_type = nullptr;

namespace {

struct KernelObject {
  PyObject ob_base;
  vectorcallfunc call;
  Kernel* kernel;
  long long cost;
};

int64_t saturated(double real) {
  if (std::fabs(real) < 0x1p63) return static_cast<int64_t>(real);
  return real > 0 ? INT64_MAX : INT64_MIN;
}

// The arguments of one call. It holds their Memory objects, which another thread could swap out of a storage.
class Frame {
 public:
  explicit Frame(size_t capacity) {
    if (capacity <= kInline) return;
    more_arguments_.resize(capacity);
    more_held_.resize(capacity);
    arguments_ = more_arguments_.data();
    held_ = more_held_.data();
  }
  Frame(const Frame&) = delete;
  ~Frame() {
    for (size_t i = 0; i < held_count_; ++i) Py_DECREF(held_[i]);
  }

  Arguments arguments() const { return {arguments_, count_}; }

  bool append(Objects objects) {
    for (PyObject* object : objects) {
      if (!convert(object, *new (arguments_ + count_++) Argument)) return false;
    }
    return true;
  }

 private:
  bool convert(PyObject* object, Argument& argument) {
    if (is_tensor(object)) return hold(locate_tensor(object, &argument.pointer));
    return read_argument(object, count_ - 1, argument);
  }

  bool hold(PyObject* memory) {
    if (memory) held_[held_count_++] = Py_NewRef(memory);
    return memory;
  }

  static constexpr size_t kInline = 16;
  alignas(Argument) char inline_arguments_[kInline * sizeof(Argument)];
  PyObject* inline_held_[kInline];
  std::vector<Argument> more_arguments_;
  std::vector<PyObject*> more_held_;
  Argument* arguments_ = reinterpret_cast<Argument*>(inline_arguments_);
  PyObject** held_ = inline_held_;
  size_t count_ = 0, held_count_ = 0;
};

// The GIL is not taken back in a destructor: at exit, Python ends a daemon thread by unwinding from that very call.
void run_without_gil(const Kernel& kernel, Arguments arguments) {
  std::exception_ptr error;
  PyThreadState* state = PyEval_SaveThread();
  try {
    kernel.run(arguments);
  } catch (...) {
    error = std::current_exception();
  }
  PyEval_RestoreThread(state);
  if (error) std::rethrow_exception(error);
}

PyObject* call(PyObject* self, PyObject* const* arguments, size_t count, PyObject* keywords) {
  if (keywords) return PyErr_Format(PyExc_TypeError, "a kernel takes no keyword arguments.");
  if (!run_kernel(self, {arguments, static_cast<size_t>(PyVectorcall_NARGS(count))}, {})) return nullptr;
  Py_RETURN_NONE;
}

// Names the C++ class, which tells a debugger and the tests which kernel a rule has chosen.
PyObject* represent(PyObject* self) {
  const Kernel& kernel = *kernel_of(self);
  char* name = abi::__cxa_demangle(typeid(kernel).name(), nullptr, nullptr, nullptr);
  PyObject* text = PyUnicode_FromFormat("<Kernel %s>", name ? name : typeid(kernel).name());
  std::free(name);
  return text;
}

void destroy(PyObject* self) {
  delete reinterpret_cast<KernelObject*>(self)->kernel;
  PyObject_Free(self);
  Py_DECREF(kernel_type);
}

PyMemberDef members[] = {{"cost", T_LONGLONG, offsetof(KernelObject, cost), READONLY, nullptr},
                         {"__vectorcalloffset__", T_PYSSIZET, offsetof(KernelObject, call), READONLY, nullptr},
                         {}};

PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                       {Py_tp_repr, reinterpret_cast<void*>(represent)},
                       {Py_tp_members, members},
                       {}};

PyType_Spec definition = {
    "danlu._native.Kernel", sizeof(KernelObject), 0,
    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    slots};

}  // namespace

const Kernel* kernel_of(PyObject* object) { return reinterpret_cast<KernelObject*>(object)->kernel; }

bool read_argument(PyObject* object, size_t position, Argument& argument) {
  if (object == Py_None) return true;
  if (Py_IS_TYPE(object, memory_type)) {
    argument.pointer = reinterpret_cast<MemoryObject*>(object)->address;
    return true;
  }
  if (PyLong_Check(object)) {
    int overflow;
    argument.integer = PyLong_AsLongLongAndOverflow(object, &overflow);
    argument.real = static_cast<double>(argument.integer);
    if (overflow) PyErr_Format(PyExc_OverflowError, "the integer %R does not fit in int64. Pass a float.", object);
    return !overflow;
  }
  if (PyFloat_Check(object)) {
    argument.real = PyFloat_AS_DOUBLE(object);
    argument.integer = saturated(argument.real);
    return true;
  }
  PyErr_Format(PyExc_TypeError, "a kernel takes tensors, Memory, real numbers and None, but argument %zu is a %s.",
               position, Py_TYPE(object)->tp_name);
  return false;
}

PyObject* new_kernel(KernelPtr kernel) {
  KernelObject* self = PyObject_New(KernelObject, kernel_type);
  if (!self) return nullptr;
  self->call = call;
  self->cost = kernel->cost();
  self->kernel = kernel.release();
  return &self->ob_base;
}

bool run_kernel(PyObject* kernel, Objects inputs, Objects outputs) {
  const KernelObject& self = *reinterpret_cast<KernelObject*>(kernel);
  try {
    Frame frame(inputs.size() + outputs.size());
    if (!frame.append(inputs) || !frame.append(outputs)) return false;
    if (self.cost < kCostThatReleasesGil) {
      self.kernel->run(frame.arguments());
    } else {
      run_without_gil(*self.kernel, frame.arguments());
    }
    return true;
  } catch (const std::bad_alloc& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::out_of_range& error) {
    PyErr_SetString(PyExc_IndexError, error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return false;
}

bool add_kernel_type(PyObject* module) {
  kernel_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&definition));
  return kernel_type && PyModule_AddType(module, kernel_type) == 0;
}

}  // namespace danlu::python
