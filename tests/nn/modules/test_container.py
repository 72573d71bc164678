from collections import OrderedDict

import pytest
from support.twins import agree

import danlu
from danlu import nn

LIST_EDITS = [
    "c.append(new)", "c.extend([new, new])", "c.insert(1, new)", "c.insert(3, new)", "c[-1] = new", "del c[0]",
    "del c[::2]", "c.pop(1)", "c = c[1:]", "c = c + c", "c += c[:1]", "c = c[-2]",
]  # fmt: skip
DICT_EDITS = ["c['z'] = new", "del c['b']", "c.pop('a')", "c.clear()", "c.update([('b', new), ('c', new)])"]


def after(edit, container, new):
    names = {"c": container, "new": new}
    exec(edit, names)
    return repr(names["c"]), list(names["c"].state_dict())


def layers(library):
    return [library.nn.Linear(1, width) for width in (1, 2, 3)]


@pytest.mark.parametrize("edit", [*LIST_EDITS, "c = c * 2", "c = 2 * c", "c *= 2", "c.insert(-1, new)"])
def test_sequential_is_edited_as_pytorchs_is(edit):
    agree(lambda library: after(edit, library.nn.Sequential(*layers(library)), library.nn.PReLU()))


@pytest.mark.parametrize("edit", LIST_EDITS)
def test_module_list_is_edited_as_pytorchs_is(edit):
    agree(lambda library: after(edit, library.nn.ModuleList(layers(library)), library.nn.PReLU()))


@pytest.mark.parametrize("edit", DICT_EDITS)
def test_module_dict_is_edited_as_pytorchs_is(edit):
    agree(lambda lib: after(edit, lib.nn.ModuleDict(dict(zip("bad", layers(lib), strict=True))), lib.nn.PReLU()))


@pytest.mark.parametrize("edit", ["c.append(new)", "c += [new, 3]", "c[-1] = new", "c = c[1:]"])
def test_parameter_list_is_edited_as_pytorchs_is(edit):
    agree(lambda lib: after(edit, lib.nn.ParameterList([lib.ones(1), lib.ones(2)]), lib.ones(3)))


@pytest.mark.parametrize(
    "edit", [*DICT_EDITS, "c.popitem()", "c.setdefault('e', new)", "c = c.copy()", "c = c | c.fromkeys('xa', new)"]
)
def test_parameter_dict_is_edited_as_pytorchs_is(edit):
    agree(lambda lib: after(edit, lib.nn.ParameterDict({"b": lib.ones(1), "a": lib.ones(2)}), lib.ones(3)))


def test_named_children_of_a_sequential_run_in_order_and_keep_their_names_in_a_slice():
    model = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Threshold(0, 5)))
    assert model(danlu.tensor([-1.0])).item() == 5 and model[1:].second is model.second


def test_appending_to_a_slice_replaces_nothing():
    tail = nn.Sequential(nn.ReLU(), nn.Tanh())[1:]
    assert [type(layer) for layer in tail.append(nn.ELU())] == [nn.Tanh, nn.ELU]


def test_bad_indices_and_items_are_named():
    with pytest.raises(IndexError, match="index 1 is out of range for a ModuleList of 1"):
        nn.ModuleList([nn.ReLU()])[1]
    with pytest.raises(TypeError, match="not a list"):
        nn.Sequential([nn.ReLU()])
    with pytest.raises(TypeError, match="one Tensor"):
        nn.ParameterList(danlu.ones(2))
