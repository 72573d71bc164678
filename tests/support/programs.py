"""Seeded random programs, and the check that a graph mode runs one as eager code does.

assert_equals_eager(Program(seed), danlu.compile)
assert_equals_eager(Program(seed, FEATURES - {"reads"}), danlu.hybridize, calls=5)
"""

import linecache
import random

import numpy as np

import danlu

FEATURES = frozenset({"views", "writes", "aliasing", "random", "reads", "dtypes", "layers", "gradients", "backward"})
WEIGHTS = {"w": (4, 4), "b": (4,), "k": (2, 2, 3, 3)}
DATA = {"x0": (3, 4), "x1": (3, 4), "x2": (4,), "image": (2, 2, 4, 4)}
ARGUMENTS = (*DATA, "index", *WEIGHTS)

# {v} is a new name. {x} is a float tensor, {y} one that broadcasts to it, {n} any tensor, {d} a dimension of {x}, and
# {c} a number. Thresholds are odd numbers, so that rounding decides no comparison. What eager code refuses is dropped.
STATEMENTS = {
    None: """{v} = {x} + {y}; {v} = {x} * {y}; {v} = {x} - {c} * {y}; {v} = {x} / ({y} * {y} + 1); {v} = {c} - {x}
        {v} = {x}.tanh(); {v} = {x}.sigmoid() * {y}; {v} = ({x} + 0.137).relu(); {v} = F.gelu({x}); {v} = {x}.cos()
        {v} = {x}.sum({d}); {v} = {x}.mean({d}, keepdim=True); {v} = {x}.sum(); {v} = {x}.logsumexp({d})
        {v} = {x}.softmax({d}); {v} = {x}.cumsum({d}); {v} = {x}.clone(); {v} = {x}.flip({d})
        {v} = danlu.cat([{x}, {x} * {y}], {d}); {v} = danlu.stack([{x}, {x} + {y}], {d})
        {v} = danlu.where({x} > 0.137, {x}, {y}); {v} = {x}.index_select({d}, index); {v} = {x}[index]
        {v} = danlu.ones_like({x}) * {c}""",
    "views": """{v} = {x}.transpose(0, -1); {v} = {x}.reshape(-1); {v} = {x}[1:]; {v} = {x}[..., ::2]
        {v} = {x}.select({d}, 0); {v} = {x}.unsqueeze({d}); {v} = {x}.expand(2, *{x}.shape); {v} = {x}.view(-1, 2)
        {v} = {x}.chunk(2, {d})[-1]; {v} = {x}.unbind({d})[0]; {v} = {x}.diagonal(); {v} = {x}.contiguous()""",
    "writes": """{x}.add_({y}); {x}.mul_({c}); {x}.copy_({y}); {x}.tanh_(); {x}[0] = {c}; {x}[..., 1:] *= {c}
        {x}.select({d}, 0).zero_(); {x}.masked_fill_({y} > 0.137, {c}); {x}[index] = {c}; {x}.addcmul_({y}, {y})
        danlu.add({y}, {x}, out={x}); with danlu.no_grad(): {x}.sub_({y}, alpha=0.25)""",
    "aliasing": "{v} = {x}; {v} = {x}.detach(); {v} = {x}.data; {v} = {x}.view_as({x}); {v} = {x}.to({x}.dtype)",
    "random": """{v} = {x} + danlu.randn({x}.shape); {v} = {x} * danlu.rand_like({x}); {v} = F.dropout({x}, 0.25)
        {v} = danlu.randint(0, 3, {x}.shape) * {x}; {v} = danlu.empty_like({x}).uniform_(-1, 1)""",
    "reads": """{v} = {x} * {y}.mean().item(); {v} = {x} + 1 if {y}.sum() > 0.137 else {x} * 2
        {v} = danlu.tensor({x}.tolist()); {v} = {x} + float({y}.detach().numpy().sum()); repr({x})
        {v} = {x}[{x} > 0.137].sum()""",
    "dtypes": """{v} = {x}.double(); {v} = {x}.float(); {v} = {x} > 0.137; {v} = ({x} * 1.37 + 0.137).long()
        {v} = {n} * {c}; {v} = {n} + {n}; {v} = {n}.sum() * {x}; {v} = {x} * {y}.double().mean()""",
    "layers": """{v} = F.linear({x}, w, b); {v} = F.linear({x}, w).relu(); {v} = {x} @ w; {v} = {x} @ {x}.mT
        {v} = F.conv2d({x}, k, padding=1); {v} = F.conv2d({x}, k, b[:2], padding=1).relu(); {v} = F.avg_pool2d({x}, 2)
        {v} = F.conv2d(image, k, padding=1) + image; {v} = F.layer_norm({x} + b, (4,), b, b, eps=0.1)
        {v} = F.embedding(index, w); {v} = F.cross_entropy({x}, index)
        {v} = F.batch_norm({x}, None, None, training=True, eps=0.1)""",
    "gradients": "with danlu.no_grad(): {v} = {x} * {y}",
}


class Program:
    """A function of the tensors `ARGUMENTS` that returns a list of tensors. `str` gives its source.

    With "gradients" the weights and `x1` require grad, and with "backward" too, half of the programs call `backward`
    themselves. With "aliasing", `x2` is in half of the programs a row of `x0`.
    """

    def __init__(self, seed, features=FEATURES, length=12):
        if unknown := set(features) - FEATURES:
            raise ValueError(f"unknown features: {sorted(unknown)}")
        self.seed, self.features, self.lines = seed, frozenset(features), []
        rng = random.Random(seed)
        self.aliased = "aliasing" in features and rng.random() < 0.5
        families = [
            [statement.strip() for line in text.splitlines() for statement in line.split(";")]
            for feature, text in STATEMENTS.items()
            if feature is None or feature in features
        ]
        with danlu.random.fork_rng():
            values = self._trial([])
            while len(self.lines) < length:
                line = self._filled(rng.choice(rng.choice([families[0], *families])), values, rng)
                if (after := self._trial([*self.lines, line])) is not None:
                    self.lines, values = [*self.lines, line], after
        made = [name for name in values if name not in ARGUMENTS] or ["x0"]
        results = sorted({made[-1], *rng.sample(made, min(len(made), 3))})
        terms = [f"{name}.sin().sum()" for name in results if values[name].requires_grad]
        if "backward" in features and terms and rng.random() < 0.5:
            self.lines.append(f"({' + '.join(terms)}).backward()")
            results = [f"{name}.detach()" for name in results]
        body = "".join(f"    {line}\n" for line in [*self.lines, f"return [{', '.join(results)}]"])
        self.source = f"def program({', '.join(ARGUMENTS)}):\n{body}"

    def __str__(self):
        return f"# seed {self.seed}{', x2 is x0[1]' * self.aliased}\n{self.source}"

    def function(self):
        """The program as a new function, whose lines show in tracebacks."""
        name, scope = f"<program {self.seed}>", {"danlu": danlu, "F": danlu.nn.functional}
        linecache.cache[name] = (len(self.source), None, self.source.splitlines(keepends=True), name)
        exec(compile(self.source, name, "exec"), scope)
        return scope["program"]

    def weights(self):
        """Fresh tensors for the last arguments, which a run keeps from call to call."""
        rng = np.random.default_rng(self.seed)
        return [_uniform(rng, shape).requires_grad_("gradients" in self.features) for shape in WEIGHTS.values()]

    def data(self, call=0):
        """Fresh tensors for the first arguments, with other values for each `call`."""
        rng = np.random.default_rng([self.seed, call + 1])
        x0, x1, x2, image = (_uniform(rng, shape) for shape in DATA.values())
        x1.requires_grad_("gradients" in self.features)
        return [x0, x1, x0[1] if self.aliased else x2, image, danlu.tensor(rng.permutation(3))]

    def _filled(self, statement, values, rng):
        def recent(names):
            return rng.choices(names, [(place + 1) ** 2 for place in range(len(names))])[0]

        floats = [name for name, value in values.items() if value.is_floating_point() and name not in WEIGHTS]
        x = recent(floats) if rng.random() < 0.75 else rng.choice(floats)
        shape = values[x].shape
        fitting = [name for name in floats if values[name].shape == shape[len(shape) - values[name].ndim :]]
        fields = {"x": x, "y": rng.choice(fitting), "n": recent(list(values)), "d": rng.randrange(len(shape) or 1)}
        return statement.format(v=f"v{len(self.lines)}", c=rng.choice([0.5, -0.75, 1.25, 2]), **fields)

    def _trial(self, lines):
        """The tensors after `lines`; None if one raises, spoils a backward pass, or gives something unwieldy."""
        values = dict(zip(ARGUMENTS, [*self.data(), *self.weights()], strict=True))
        danlu.manual_seed(self.seed)
        try:
            exec("\n".join(lines), {"danlu": danlu, "F": danlu.nn.functional}, values)
            if tracked := [x.sum() for x in values.values() if x.requires_grad]:
                danlu.autograd.backward(tracked)
        except (RuntimeError, IndexError, ValueError):
            return None
        modest = all(0 < x.numel() <= 256 and x.detach().double().abs().max() < 50 for x in values.values())
        return values if modest else None


def _uniform(rng, shape):
    return danlu.tensor(rng.uniform(-1, 1, shape).astype(np.float32))


def observed(tensors):
    """All that a caller can see of some tensors, copied."""
    seen = []
    for x in tensors:
        sharing = [x._storage is other._storage for other in tensors]
        facts = {"dtype": x.dtype, "requires_grad": x.requires_grad, "version": x._version, "shares memory": sharing}
        facts["strides"] = [stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1]
        grad = x.grad if x.is_leaf else None
        seen.append((facts, np.array(x.tolist()), None if grad is None else np.array(grad.tolist())))
    return seen


def assert_observed_equal(found, expected, names, context):
    for name, (facts, *arrays), (true_facts, *true_arrays) in zip(names, found, expected, strict=True):
        assert facts == true_facts, f"{name} has {facts}, not {true_facts}, {context}"
        for what, array, true in zip((name, f"{name}.grad"), arrays, true_arrays, strict=True):
            assert (array is None) == (true is None), f"{what} is {array}, not {true}, {context}"
            if true is not None:  # a float64 may stem from a float32, so one tolerance serves all
                allowed = 1e-4 * np.abs(true.astype(float)).max(initial=1)
                assert array.shape == true.shape, f"{what} has the shape {array.shape}, not {true.shape}, {context}"
                np.testing.assert_allclose(array * 1.0, true * 1.0, atol=allowed, err_msg=f"{what} {context}")


def _history(program, function, calls):
    danlu.manual_seed(program.seed)
    weights, history, kept = program.weights(), [], []
    for call in range(calls):
        inputs = [*program.data(call), *weights]
        results = function(*inputs)
        if terms := [y.sin().sum() for y in results if y.requires_grad]:
            sum(terms).backward()
        history.append((observed([*inputs, *results]), danlu.get_rng_state().numpy().tobytes()))
        kept += results
        if call % 3 != 1:  # so calls meet both no gradient and an earlier one
            for weight in weights:
                weight.grad = None
    return history, observed(kept)


def assert_equals_eager(program, wrap, calls=4):
    """`wrap(function)`, called several times, leaves all as `function` does: results, inputs, gradients, versions,
    strides, aliasing and the random state. No call changes the results of an earlier one."""
    expected, expected_kept = _history(program, program.function(), calls)
    try:
        found, kept = _history(program, wrap(program.function()), calls)
    except Exception as error:
        raise AssertionError(f"{error!r} in\n{program}") from error
    for call, ((seen, state), (true, true_state)) in enumerate(zip(found, expected, strict=True)):
        names = [*ARGUMENTS, *[f"result {number}" for number in range(len(true) - len(ARGUMENTS))]]
        assert_observed_equal(seen, true, names, f"after call {call} of\n{program}")
        assert state == true_state, f"the random state differs after call {call} of\n{program}"
    names = [f"kept result {number}" for number in range(len(expected_kept))]
    assert_observed_equal(kept, expected_kept, names, f"after all calls of\n{program}")
