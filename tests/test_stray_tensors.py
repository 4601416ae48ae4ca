"""Without a GPU: no method or metric mixes a tensor that would be on the host with the model's."""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import xaibench
from tests.graphs import graph_explainer, graph_model, some_graphs
from tests.networks import mlp, plain_cnn
from tests.test_gpu import outcome
from tests.test_methods import METHODS, explainer
from tests.texts import BACKGROUND, TEXTS, text_model
from xaibench.harness.scoring.checks import _directions
from xaibench.harness.settings.shipped import listings
from xaibench.kernels.ig import nodes_and_weights

# These libraries make their own tensors, and are not ours to check.
OURS = [name for name in METHODS if not name.startswith(("captum", "pyg", "shap_gradient"))]
METRICS = [
    item.name for item in listings() if item.kind == "metric" and item.name not in ("axioms", "runtime")
]
MAY_MIX = {"__getitem__", "__setitem__", "copy_", "expand_as", "view_as", "new_tensor"}


class PretendDevice(TorchFunctionMode):
    """Takes the CPU for a device, and marks the tensors that were made without naming it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        given = [value for value in tree_leaves((args, kwargs)) if has_known_side(value)]
        result = function(*args, **kwargs)
        if name == "__set__" and not hasattr(args[1], "on_host"):  # how a module moves its parameters
            vars(args[0]).pop("on_host", None)
        if torch.compiler.is_exporting() or name in ("__set__", "_has_compatible_shallow_copy_type"):
            return result
        hosted = [hasattr(tensor, "on_host") for tensor in given]
        if name == "cpu":
            return on_host(result.detach())
        if name == "to" and (places := [a for a in (*args[1:], kwargs.get("device")) if is_place(a)]):
            return (
                on_host(result[...]) if hasattr(places[0], "on_host") or places[0] == "cpu" else result[...]
            )
        if name == "numpy" and not all(hosted):
            raise AssertionError("numpy() of a tensor on the device")
        strays = any(host and tensor.ndim for host, tensor in zip(hosted, given, strict=True))
        indexes_host = name in ("__getitem__", "__setitem__") and hosted[0] and given[0].ndim
        if strays and not all(hosted) and (name not in MAY_MIX or indexes_host):
            raise AssertionError(f"{name} mixes the host and the device")
        if "device" not in kwargs and (hosted[0] if given and name in MAY_MIX else all(hosted)):
            for part in tree_leaves(result):
                on_host(part)
        return result


def has_known_side(value):
    """A parameter in training has lost its mark; the model's own are frozen."""
    return isinstance(value, Tensor) and not (isinstance(value, torch.nn.Parameter) and value.requires_grad)


def is_place(value):
    return isinstance(value, Tensor | torch.device | str)


def on_host(value):
    if isinstance(value, Tensor):
        value.on_host = True
    return value


@pytest.fixture
def device(monkeypatch):
    for cached in (_directions, nodes_and_weights):  # an earlier test made theirs without a mark
        cached.cache_clear()
    from_numpy = torch.from_numpy
    monkeypatch.setattr(torch, "from_numpy", lambda array: on_host(from_numpy(array)))
    return PretendDevice()


def case(kind, name):
    if kind == "graph":
        options = {"samples": 80} if name == "shap_kernel" else {}
        return graph_explainer(graph_model("gcn"), name, device="cpu", **options), some_graphs()[:2]
    if kind == "text":
        model, tokenizer = text_model("lstm")
        return explainer(model, name, tokenizer=tokenizer, background=BACKGROUND, device="cpu"), TEXTS[:1]
    if kind == "table":
        return explainer(mlp(), name, background=torch.randn(20, 6), device="cpu"), torch.randn(2, 6)
    return explainer(plain_cnn(), name, features="patch:8", device="cpu"), torch.randn(1, 3, 16, 16)


def test_a_stray_tensor_is_caught(device):
    x = torch.ones(3)
    with device:
        assert (x + torch.arange(3).to(x) + torch.ones(3, device=x.device)).tolist() == [2, 3, 4]
        for stray in (lambda: x * torch.arange(3), lambda: torch.ones(3)[x > 0], lambda: x.cpu() + x):
            with pytest.raises(AssertionError, match="mixes"):
                stray()


@pytest.mark.parametrize("kind", ["image", "text", "graph", "table"])
def test_methods_keep_to_the_device(kind, device):
    made = 0
    for name in OURS:
        explain, inputs = case(kind, name)
        with device:
            made += not isinstance(outcome(lambda: explain(inputs)), str)  # noqa: B023
    assert made >= 20


@pytest.mark.parametrize("fill", ["baseline", "blur", "road"])
def test_metrics_keep_to_the_device(fill, device, cnn, images):
    metrics = METRICS if fill == "baseline" else ["fidelity"]
    with device:
        result = xaibench.compare(
            cnn, images, ["saliency"], metrics, features="patch:4", fill=fill, device="cpu"
        )
    assert not result.failed, set(result.scores["status"])
