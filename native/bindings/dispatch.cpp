// What every call does once its plan is known: `bind`, a view's runner, and the making of a graph node. Nothing is
// decided here. `_core/dispatch.py` and `_core/recipes.py` describe these steps, and make the plans and recipes.
#include "bindings/family.h"
#include "bindings/slot.h"

namespace danlu::python {
namespace {

namespace nb = nanobind;

struct {
  Slot interceptors{"interceptors"}, recorder{"recorder"}, grad{"grad"}, packers{"packers"}, observers{"observers"};
} modes;

struct {
  Slot run{"run"}, differentiable{"differentiable"}, recipes{"recipes"};
} plans;

struct {
  Slot node_class{"node_class"}, outputs{"outputs"}, single{"single"}, saves{"saves"}, saved_inputs{"saved_inputs"},
      saved_outputs{"saved_outputs"}, saved_others{"saved_others"}, own{"own"}, differentiable{"differentiable"};
} recipes;

// What `connect` was given. Like the names, these live as long as the process.
struct {
  PyObject *local, *cache, *plan_for, *intercept, *next_order, *mark_if_spent, *untracked;
} given;

struct {
  PyObject *mode, *run, *origin, *edges, *outputs, *order, *recipe, *saved, *clocks, *own, *spent, *announce;
} names;

PyObject* no_params = nullptr;

nb::object checked(PyObject* result) {
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

template <class... Handles>
nb::object call(nb::handle function, const Handles&... arguments) {
  PyObject* stack[] = {nullptr, nb::handle(arguments).ptr()...};
  return checked(
      PyObject_Vectorcall(function.ptr(), stack + 1, sizeof...(arguments) | PY_VECTORCALL_ARGUMENTS_OFFSET, nullptr));
}

// Held, since the Python that runs meanwhile may assign to the slot.
nb::object field(const Slot& slot, nb::handle object) { return checked(Py_XNewRef(slot.read(object.ptr()))); }
bool is_set(const Slot& slot, nb::handle object) { return PyObject_IsTrue(field(slot, object).ptr()) > 0; }

nb::object get(nb::handle object, PyObject* name) { return checked(PyObject_GetAttr(object.ptr(), name)); }
void set(nb::handle object, PyObject* name, nb::handle value) {
  if (PyObject_SetAttr(object.ptr(), name, value.ptr()) < 0) throw nb::python_error();
}

nb::object output(nb::handle recipe, nb::handle result, PyObject* number) {
  return is_set(recipes.single, recipe) ? nb::borrow(result) : checked(PyObject_GetItem(result.ptr(), number));
}

void save(nb::handle node, nb::handle recipe, nb::handle inputs, nb::handle result) {
  const Objects tensors = items_of(recipes.saved_inputs.of(recipe.ptr()));
  const Objects outputs = items_of(recipes.saved_outputs.of(recipe.ptr()));
  const Objects others = items_of(recipes.saved_others.of(recipe.ptr()));
  const nb::object saved = checked(PyTuple_New(tensors.size() + outputs.size() + others.size()));
  Py_ssize_t place = 0;
  const auto keep = [&](PyObject* value) { PyTuple_SET_ITEM(saved.ptr(), place++, checked(value).release().ptr()); };
  for (PyObject* position : tensors) keep(PyObject_GetItem(inputs.ptr(), position));
  // The output itself would hold the node that holds it.
  for (PyObject* number : outputs) keep(alias_of(output(recipe, result, number).ptr()));
  for (PyObject* position : others) keep(PyObject_GetItem(inputs.ptr(), position));
  if (!outputs.empty()) set(node, names.own, field(recipes.own, recipe));
  set(node, names.clocks, checked(readings_of(saved.ptr())));
  set(node, names.saved, saved);
}

void record(nb::handle recipe, nb::handle mode, nb::handle inputs, nb::handle sources, nb::handle result) {
  const nb::object node = call(field(recipes.node_class, recipe));
  set(node, names.edges, sources);
  set(node, names.outputs, field(recipes.outputs, recipe));
  set(node, names.order, call(given.next_order));
  set(node, names.recipe, recipe);
  if (is_set(recipes.saves, recipe)) save(node, recipe, inputs, result);
  for (PyObject* number : items_of(recipes.differentiable.of(recipe.ptr()))) {
    set_edge(output(recipe, result, number).ptr(), checked(PyTuple_Pack(2, node.ptr(), number)).ptr());
  }
  for (PyObject* edge : items_of(sources.ptr())) {
    if (edge == Py_None) continue;
    if (get(PyTuple_GET_ITEM(edge, 0), names.spent).is(Py_True)) call(given.mark_if_spent, node, sources);
    break;
  }
  if (is_set(modes.packers, mode) || is_set(modes.observers, mode)) call(get(node, names.announce), mode);
}

nb::object recipe_for(nb::handle plan, nb::handle sources) {
  const Objects edges = items_of(sources.ptr());
  const nb::object needs = checked(PyBytes_FromStringAndSize(nullptr, edges.size()));
  for (size_t i = 0; i < edges.size(); ++i) PyBytes_AS_STRING(needs.ptr())[i] = edges[i] != Py_None;
  const nb::object known = field(plans.recipes, plan);
  PyObject* recipe = PyDict_GetItem(known.ptr(), needs.ptr());
  return recipe ? nb::borrow(recipe) : checked(PyObject_GetItem(known.ptr(), needs.ptr()));
}

nb::object bind(nb::handle primitive, nb::handle inputs, nb::handle params) {
  const nb::object mode = get(given.local, names.mode);
  if (is_set(modes.interceptors, mode)) return call(given.intercept, mode, primitive, inputs, params, Py_None);

  const nb::object key = checked(signature_of(primitive.ptr(), params.ptr(), inputs.ptr()));
  nb::object plan = nb::borrow(PyDict_GetItemWithError(given.cache, key.ptr()));
  if (!plan) {
    if (PyErr_Occurred()) throw nb::python_error();
    plan = call(given.plan_for, key, primitive, inputs, params);
    if (PyTuple_Check(plan.ptr())) return bind(primitive, plan, params);
  }

  const nb::object recorder = field(modes.recorder, mode);
  nb::object result =
      recorder.is_none() ? call(field(plans.run, plan), inputs) : call(get(recorder, names.run), plan, inputs);

  if (is_set(modes.grad, mode) && is_set(plans.differentiable, plan)) {
    const nb::object sources = checked(edges_of(inputs.ptr()));
    if (!sources.is_none()) record(recipe_for(plan, sources), mode, inputs, sources, result);
  }
  return result;
}

// `own` is (spec, offset, whether the second input multiplies the offset).
nb::object run_view(Objects own, nb::handle inputs) {
  const nb::object x = checked(PySequence_GetItem(inputs.ptr(), 0));
  nb::object shift = nb::borrow(own[1]);
  if (own[2] == Py_True) shift = checked(PyNumber_Multiply(own[1], checked(PySequence_GetItem(inputs.ptr(), 1)).ptr()));
  nb::object y = checked(view_of(x.ptr(), own[0], shift.ptr()));
  const nb::object origin = get(y, names.origin);
  const bool has_history = PyTuple_GET_ITEM(origin.ptr(), 1) != Py_None;
  if (get(x, names.origin).type().is(given.untracked) ||
      (has_history && !is_set(modes.grad, get(given.local, names.mode)))) {
    set(y, names.origin, call(given.untracked, origin));
  }
  return y;
}

// These two are on CPython's own API, which is entered sooner than nanobind's.
template <class Body>
PyObject* entered(Body body) {
  try {
    return body().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

PyObject* bind_entry(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 2 || count > 3)
    return PyErr_Format(PyExc_TypeError, "bind takes a primitive, its inputs and its params.");
  return entered([&] { return bind(arguments[0], arguments[1], count == 3 ? arguments[2] : no_params); });
}

PyObject* view_entry(PyObject* own, PyObject* inputs) {
  return entered([&] { return run_view(items_of(own), inputs); });
}

PyMethodDef bind_method = {"bind", as_method(bind_entry), METH_FASTCALL, nullptr};
PyMethodDef view_method = {"run_view", view_entry, METH_O, nullptr};

void find_slots(nb::handle type, std::initializer_list<Slot*> slots) {
  for (Slot* slot : slots) {
    if (!slot->find_in(type.ptr())) throw nb::python_error();
  }
}

nb::object connect(nb::kwargs parts) {
  const auto kept = [&](const char* name) { return nb::object(parts[name]).release().ptr(); };
  given = {kept("local"),      kept("cache"),         kept("plan_for"), kept("intercept"),
           kept("next_order"), kept("mark_if_spent"), kept("untracked")};
  find_slots(parts["mode"], {&modes.interceptors, &modes.recorder, &modes.grad, &modes.packers, &modes.observers});
  find_slots(parts["plan"], {&plans.run, &plans.differentiable, &plans.recipes});
  find_slots(parts["recipe"],
             {&recipes.node_class, &recipes.outputs, &recipes.single, &recipes.saves, &recipes.saved_inputs,
              &recipes.saved_outputs, &recipes.saved_others, &recipes.own, &recipes.differentiable});
  const auto name = PyUnicode_InternFromString;
  names = {name("mode"),    name("run"),    name("_origin"), name("_edges"), name("_outputs"), name("_order"),
           name("_recipe"), name("_saved"), name("_clocks"), name("_own"),   name("_spent"),   name("_announce")};
  no_params = PyTuple_New(0);
  return checked(PyCFunction_New(&bind_method, nullptr));
}

const Family family("dispatch", [](nb::module_& m) {
  m.def("connect", connect);
  m.def("recipe_for", [](nb::handle plan, nb::tuple sources) { return recipe_for(plan, sources); });
  m.def("record", [](nb::handle recipe, nb::handle mode, nb::tuple inputs, nb::tuple sources, nb::handle result) {
    record(recipe, mode, inputs, sources, result);
  });
  m.def("view_runner", [](nb::handle spec, nb::handle offset, bool scaled) {
    return checked(PyCFunction_New(&view_method, nb::make_tuple(spec, offset, scaled).ptr()));
  });
});

}  // namespace
}  // namespace danlu::python
