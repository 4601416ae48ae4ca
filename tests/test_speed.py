"""What makes the fast path fast, by counting its work, and that it changes no result."""

from collections import Counter
from threading import get_ident

import pytest
import torch
from captum.attr import FeatureAblation, IntegratedGradients
from torch import nn

import xaibench
from benchmarks.peers import captum_ig
from benchmarks.race import HEADINGS, Bench, Race
from tests.networks import distance, initialised, mlp, values
from xaibench import Explainer
from xaibench.harness.arguments.caller import Caller
from xaibench.kernels import engine
from xaibench.kernels.affine import Convolution
from xaibench.modalities.image import encoder, files


class Tangled(nn.Module):
    """Each way in which a convolution, a sum, a ReLU and a pooling meet, fusable or not."""

    def __init__(self):
        super().__init__()
        self.stem, self.head = nn.Conv2d(3, 4, 3, padding=1), nn.Linear(4, 3)
        self.layers = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(8))

    def forward(self, x):
        a, b, c, d, e, f, g, h = self.layers
        x = nn.functional.max_pool2d(self.stem(x).relu(), 2)
        x = (x + b(a(x).relu())).relu()
        x = (c(x) + d(x)).relu()
        x = (e(x) + x).relu()
        shared = f(x)
        x = g(shared.relu() * shared.tanh()).relu()
        x = nn.functional.max_pool2d(x, 3, 1, 1) + x
        return self.head(nn.functional.max_pool2d(h(x).relu(), 2).mean((2, 3)))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fused_steps_give_the_plain_logits_and_gradient(seed, dtype, images):
    model, x = initialised(Tangled(), seed).to(dtype), images.to(dtype).requires_grad_()
    probe = Caller.of(model, device="cpu").board(x.detach())[0].probe([0, 1, 2])
    steps = Counter(step.name for step in probe.engine.program().fused.steps)
    assert steps["Rectified"] == 4 and probe.engine._program_if_any() is probe.engine.program().fused
    logits = model(x).amax(1)
    assert distance(probe.logit()[None], logits[None]) < 1e-5
    assert distance(probe.gradient(), torch.autograd.grad(logits.sum(), x)[0]) < 1e-4


def test_ig_runs_the_first_layer_on_the_ends_of_the_path_only(cnn, images, monkeypatch):
    explain, rows, call = Explainer(cnn, "ig", steps=50, device="cpu"), [], Convolution.__call__
    explain(images[:1], 0)

    def counted(layer, a):
        rows.append(len(a) * (a.shape[1:] == images.shape[1:]))
        return call(layer, a)

    monkeypatch.setattr(Convolution, "__call__", counted)
    explain(images[:1], 0)
    assert sum(rows) == 2


class Cramped(nn.Module):
    def __init__(self, most):
        super().__init__()
        self.body, self.most = mlp(), most

    def forward(self, x):
        if int(x.isfinite().all(1).sum()) > self.most:  # read from the values, so that it is never traced
            raise torch.OutOfMemoryError("no room")
        return self.body(x)


def test_chunks_shrink_until_they_fit():
    x, model = torch.randn(12, 6), Cramped(5)
    expected = IntegratedGradients(model.body).attribute(x, target=1, n_steps=32)
    assert distance(Explainer(model, "ig")(x, 1), expected) < 1e-4
    cramped, roomy = (xaibench.compare(m, x, ["saliency"], ["fidelity"]) for m in (model, model.body))
    assert values(cramped, "saliency", "fidelity") == pytest.approx(
        values(roomy, "saliency", "fidelity"), abs=1e-5
    )


@pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="no bfloat16 convolutions")
def test_bf16_roughens_masked_inputs_alone_and_says_so(cnn, images, monkeypatch):
    monkeypatch.setattr(engine, "_has_fast_bfloat16", lambda device: True)
    monkeypatch.setattr("xaibench.core.model.MIXED_ABOVE_BYTES", 0)
    settings, features = {"precision": "bf16", "device": "cpu"}, torch.arange(16)[:, None] // 4
    rough = Explainer(cnn, "occlusion", features=features, **settings)(images, 1)
    expected = FeatureAblation(cnn).attribute(images, target=1, feature_mask=features.expand(1, 3, 16, 16))
    assert 1e-5 < distance(rough * 3 * 4 * 16, expected) < 0.1
    result = xaibench.compare(cnn, images, ["deeplift"], ["fidelity"], features="patch:8", **settings)
    assert result.residuals["residual"].abs().max() < 1e-4
    assert result.manifest["boards"][0]["notes"]["deeplift"] == {"masked_precision": "bfloat16"}


def test_the_next_shard_is_decoded_in_another_thread_and_scores_stay(suite, monkeypatch):
    plain, read, threads = xaibench.run(suite, out="plain", track=False), files.read_ahead, []
    monkeypatch.setattr("xaibench.core.model.chunk_size", lambda *sizes, fewest: 4)
    monkeypatch.setattr(
        encoder, "read_ahead", lambda paths: threads.extend([get_ident()] * len(paths)) or read(paths)
    )
    ahead = xaibench.run(suite, out="ahead", track=False)
    assert len(threads) >= 2 and get_ident() not in threads
    assert ahead.scores["value"].tolist() == pytest.approx(plain.scores["value"].tolist(), abs=1e-3)


@pytest.mark.parametrize(("factor", "agrees"), [(1, True), (1.05, False)])
def test_a_race_reports_a_peer_that_disagrees(factor, agrees):
    model, x, bench = mlp(), torch.randn(3, 6), Bench(torch.device("cpu"), None, False)
    race = Race(
        "ig",
        "mlp",
        "Captum",
        lambda chunk: factor * captum_ig(model, x, torch.ones(3).long(), chunk),
        bench.explaining(model, "ig", x, 1, precision="float32"),
        chunks=(32, 96),
    )
    cells, agreed = race.run(bench.device, repeats=1)
    assert agreed == agrees and cells[HEADINGS.index("Distance")] == f"{1 - 1 / factor:.2%}"
