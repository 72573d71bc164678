"""Each test's body runs under `danlu run`, in a process where the real PyTorch is installed too."""

import subprocess
import sys
import textwrap


def run(body, *launcher):
    source = f"import pytest, sys\n{textwrap.dedent(body)}\nprint('done')"
    done = subprocess.run([sys.executable, *launcher, "-c", source], capture_output=True, text=True, timeout=120)
    return done.stderr or done.stdout.strip()


def served(body):
    return run(body, "-m", "danlu", "run")


def test_torch_modules_are_the_very_modules_of_danlu():
    body = """
        import torch.nn.modules.conv, torchvision.transforms.functional as F
        from torch.utils.data._utils.collate import default_collate
        from torch.multiprocessing.spawn import ProcessRaisedException
        import danlu, pickle
        assert torch is danlu and sys.modules["torch.nn.modules.conv"] is danlu.nn.modules.conv
        assert F is danlu.vision.transforms.functional and default_collate is danlu.utils.data.default_collate
        assert (danlu.nn.__name__, danlu.nn.__spec__.name) == ("danlu.nn", "danlu.nn")
        assert callable(torch.multiprocessing.spawn)  # not replaced by the module of that name
        assert pickle.loads(b"ctorch.nn.modules.linear\\nLinear\\n.") is danlu.nn.Linear
        with pytest.raises(ModuleNotFoundError, match="'torch.package': danlu"):
            import torch.package
    """
    assert served(body) == "done"


def test_versions_and_metadata_are_those_of_the_api_that_is_followed():
    body = """
        from importlib import metadata, util
        assert (metadata.version("torch"), metadata.version("torchvision")) == ("2.14.1", "0.29.1")
        assert "torchvision" in metadata.packages_distributions() and util.find_spec("torchvision")
        import torch, torchvision
        assert torch.__version__ == torch.version.__version__ == "2.14.1" and torchvision.__version__ == "0.29.1"
        assert metadata.version("pytest") == pytest.__version__
    """
    assert served(body) == "done"


def test_a_placeholder_can_be_imported_and_built_on_but_raises_when_used():
    body = """
        import abc, textwrap, torch
        from torch.distributed.fsdp.wrap import ModuleWrapPolicy
        from torch.distributed.tensor import Replicate, Shard
        assert Shard(-1) == Shard(-1) != Replicate() and torch.distributed.ReduceOp.RedOpType.SUM
        from torch.utils.data import IterDataPipe

        class Tracer(torch.fx.Tracer, abc.ABC):
            pass

        @torch._dynamo.some_decorator
        def decorated():
            pass

        hint: IterDataPipe[int] | None
        assert not isinstance(1, (torch.jit.ScriptModule, torch.fx.Proxy)) and torch.fx.Proxy is torch.fx.Proxy
        assert not hasattr(torch.jit, "absent") and not hasattr(Tracer, "trace") and not hasattr(torch, "npu")
        model = torch.nn.ReLU()
        calls = [lambda: torch.fx.symbolic_trace(model), lambda: torch.fx.symbolic_trace(textwrap.dedent)]
        for use in (Tracer, decorated, ModuleWrapPolicy, lambda: torch.jit.trace(model, ()), *calls):
            with pytest.raises(NotImplementedError, match=r"torch.* is not implemented in danlu"):
                use()
        assert torch._C._nn._parse_to("cpu", torch.half)[:2] == (torch.device("cpu"), torch.half)
        assert torch.fx.wrap(len) is len and not torch.distributed.is_initialized() and not torch.xpu.is_available()
    """
    assert served(body) == "done"


def test_importing_danlu_alone_touches_nothing():
    body = """
        finders = list(sys.meta_path)
        import danlu, danlu._compat.aliases, danlu.vision
        assert sys.meta_path == finders and "torch" not in sys.modules and not hasattr(danlu, "fx")
    """
    assert run(body) == "done"


def test_deep_import_paths_lead_to_the_real_things():
    body = """
        import torch, torch.multiprocessing.pool
        from torch import _VF
        from torch.cuda.amp.grad_scaler import GradScaler
        from torch.functional import F, einsum
        from torch.nn.functional import Tensor, _pair
        assert (F, einsum, Tensor, _VF.lstm_cell) == (torch.nn.functional, torch.einsum, torch.Tensor, torch.lstm_cell)
        assert GradScaler is torch.cuda.amp.GradScaler and _pair(2) == (2, 2)
        assert torch.multiprocessing.pool.ThreadPool is sys.modules["multiprocessing.pool"].ThreadPool
        from danlu._compat.moved import MOVED
        for path, names in MOVED.items():
            assert all(getattr(__import__(f"torch.{path}", fromlist=["_"]), name) for name in names.keys() - {"*"})
    """
    assert served(body) == "done"


def test_tensors_have_pytorchs_type_names_and_still_pickle():
    served("""
        import io, pickle, torch
        x = torch.nn.Parameter(torch.ones(1))
        assert (str(type(x.data)), str(type(x))) == ("<class 'torch.Tensor'>", "<class 'torch.nn.parameter.Parameter'>")
        x.note = "kept"
        torch.save([x, x.data], file := io.BytesIO())
        for twins in (torch.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps([x, x.data]))):
            assert [type(twin) for twin in twins] == [type(x), torch.Tensor] and twins[0].note == "kept"
    """)
