import copy

import pytest
from support.twins import agree

import danlu
from danlu import nn


def network(library=danlu, **options):
    return library.nn.Sequential(library.nn.Linear(2, 3, **options), library.nn.BatchNorm1d(3, **options))


def test_the_state_dict_and_its_metadata_are_pytorchs():
    agree(lambda library: (state := network(library).state_dict(prefix="a."), state._metadata))


def test_the_state_shares_memory_and_is_detached_unless_asked():
    model = network()
    model.state_dict()["0.bias"].fill_(7)
    assert model[0].bias.tolist() == [7] * 3 and model.state_dict(keep_vars=True)["0.bias"] is model[0].bias


def test_loading_copies_and_casts_and_assign_takes_the_tensors():
    saved, model, empty = network(dtype=danlu.float64).state_dict(), network(), network(device="meta")
    weight = model[0].weight
    assert repr(model.load_state_dict(saved)) == "<All keys matched successfully>"
    assert model[0].weight is weight and weight.equal(saved["0.weight"].float())
    empty[0].bias.requires_grad_(False)
    empty.load_state_dict(saved, assign=True)
    assert empty[0].weight.data_ptr() == saved["0.weight"].data_ptr() and empty[1].running_var is saved["1.running_var"]
    assert empty[0].weight.requires_grad and not empty[0].bias.requires_grad
    model.load_state_dict(saved)
    assert model[0].weight is weight


def test_loading_into_a_meta_model_warns():
    with pytest.warns(UserWarning, match="assign=True"):
        network(device="meta").load_state_dict(network().state_dict())


def test_loose_loading_reports_pytorchs_keys():
    def program(library):
        state = network(library).state_dict()
        del state["1.bias"]
        state.update(dict.fromkeys(["x", "0.x", "0.weight.x", "2.weight"], library.ones(1)))
        return network(library).load_state_dict(state, strict=False)

    agree(program)


def test_every_problem_is_listed_in_one_error():
    state = network().state_dict() | {"0.weight": danlu.ones(3, 5), "0.bias": 1.0, "x": danlu.ones(1)}
    with pytest.raises(RuntimeError) as caught:
        network().load_state_dict(state)
    for part in ('"x"', "0.weight: it was saved as (3, 5), but is (3, 2)", "0.bias should be a tensor"):
        assert part in str(caught.value)


def test_a_prefix_or_a_wrapping_checkpoint_is_pointed_out():
    plain, wrapped = network(), nn.DataParallel(network())
    with pytest.raises(RuntimeError, match=r'saved keys have the prefix "module\."'):
        plain.load_state_dict(wrapped.state_dict())
    with pytest.raises(RuntimeError, match=r'get_submodule\("module"\)'):
        wrapped.load_state_dict(plain.state_dict())
    with pytest.raises(RuntimeError, match='Load its entry "model"'):
        plain.load_state_dict({"epoch": 3, "model": plain.state_dict()})
    with pytest.raises(TypeError, match=r"danlu\.load"):
        plain.load_state_dict("model.pt")


def test_a_prefix_can_be_consumed():
    def program(library):
        state = library.nn.DataParallel(network(library)).state_dict()
        library.nn.modules.utils.consume_prefix_in_state_dict_if_present(state, "module.")
        return state, sorted(state._metadata)

    agree(program)


def test_hooks_can_rename_keys_and_forgive_missing_ones():
    def rename(module, state, prefix, *_):
        for old, new in ((f"{prefix}weight", f"{prefix}w"), (f"{prefix}w", f"{prefix}weight")):
            if old in state:
                state[new] = state.pop(old)
                break

    model, log = network(), []
    model[0].register_state_dict_pre_hook(lambda module, prefix, keep_vars: log.append(prefix))
    model[0].register_state_dict_post_hook(rename)
    model[0].register_load_state_dict_pre_hook(rename)
    model.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.remove("1.bias"))
    state = model.state_dict()
    del state["1.bias"]
    assert copy.deepcopy(model).load_state_dict(state) == ([], [])
    assert log == ["0."] and "0.w" in state and "0.weight" not in state


def test_extra_state_travels_with_the_tensors():
    class Counting(nn.Module):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    first, second = nn.Sequential(Counting()), nn.Sequential(Counting())
    first[0].count = 4
    second.load_state_dict(first.state_dict())
    assert second[0].count == 4 and second.load_state_dict({}, strict=False).missing_keys == ["0._extra_state"]
