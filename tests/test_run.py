"""Suites from end to end: files, the cache, plugins and failures."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import xaibench
from tests.conftest import edit, save_image
from tests.networks import statuses, values
from xaibench.core.registry import REGISTRY
from xaibench.harness.settings.shipped import listings

PLUGINS = """\
import xaibench
from helper import POWER


def lift(x):
    return x.abs() + 0


@xaibench.method("bright")
def bright(probe, *, power: float = 1.0):
    return lift(probe.x) ** (power * POWER)


@xaibench.method("logged")
def logged(probe):
    with open("calls.txt", "a") as log:
        log.write("x" * len(probe))
    return probe.x * 2


@xaibench.metric("peak", direction="higher")
def peak(probe, scores):
    return scores.amax(1)
"""


@pytest.fixture
def plugins(suite):
    (suite.parent / "helper.py").write_text("POWER = 1\n")
    (suite.parent / "mine.py").write_text(PLUGINS)
    edit(suite, "  - lrp\n  - {name: ig, steps: 4}\n", "  - bright\n  - logged\n")
    edit(suite, "[fidelity, sparsity]", "[fidelity, peak]\nplugins: [mine.py]")
    return suite.parent / "mine.py"


def run(suite, **options):
    return xaibench.run(suite, track=False, **options)


def computed(suite, **options):
    return run(suite, **options).manifest["boards"][0]["computed"]


def test_a_run_writes_the_documented_files(suite, command):
    status, output = command("run", suite, "--no-track", "--samples", 5)
    assert (
        status == 0 and "5 samples · accuracy" in output and "fidelity\u00a0↑" in output and "left" in output
    )
    scores, board = (
        pd.read_parquet("results/tiny/scores.parquet"),
        pd.read_csv("results/tiny/leaderboard.csv"),
    )
    assert len(scores) == 3 * 5 * 5 and set(scores["method"]) == {"lrp", "ig", "random"}
    means = scores.groupby(["method", "metric"])["value"].mean()
    assert list(board["mean"]) == pytest.approx(
        list(means[zip(board["method"], board["metric"], strict=True)]), rel=1e-5
    )
    manifest = json.loads(Path("results/tiny/manifest.json").read_text())
    assert manifest["format"] == 3 and manifest["suite"]["methods"][1]["steps"] == 4
    assert Path("results/tiny/report.html").read_text().count("data:image/png") == 4 * 4 + 3 * 2 * 2  # worst


def test_accuracy_maps_folders_to_classes_by_name(suite):
    edit(
        suite.parent / "models.py",
        "    return",
        "    net = residual()\n    net.head.bias.data[3] = 99\n    return",
    )
    edit(suite.parent / "models.py", "Classifier(residual()", "Classifier(net")
    (suite.parent / "photos/cat/0.png").unlink()
    assert run(suite).manifest["boards"][0]["accuracy"] == 3 / 5  # it always says dog


def test_lists_on_the_command_line_keep_the_suites_settings(suite):
    methods = run(suite, methods=["ig", "smoothgrad"], metrics=["sparsity"]).manifest["suite"]["methods"]
    assert [(m["name"], m.get("steps"), m.get("samples")) for m in methods] == [
        ("ig", 4, None),
        ("smoothgrad", None, 32),
        ("random", None, None),
    ]


def test_a_rerun_computes_only_what_is_new(suite, plugins):
    run(suite, samples=3)
    assert computed(suite, samples=3) == []
    run(suite)
    save_image(suite.parent / "photos/cat/new.png", 9)
    run(suite, metrics=["fidelity", {"name": "fidelity", "steps": 2, "label": "coarse"}])
    pieced = run(suite)
    assert len(Path("calls.txt").read_text()) == 7
    pd.testing.assert_frame_equal(pieced.scores, run(suite, out="fresh").scores, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("mine.py", "def lift", "# A comment.\ndef lift", []),
        ("mine.py", "(power * POWER)", "(power * POWER * 2)", ["bright"]),
        ("mine.py", "probe.x * 2", "probe.x * 3", ["logged"]),
        ("mine.py", "scores.amax", "scores.amin", ["bright", "logged", "random"]),
        ("mine.py", "+ 0", "+ 1", ["bright"]),
        ("helper.py", "1", "20", ["bright", "logged", "random"]),
        ("suite.yaml", "- bright", "- {name: bright, power: 2}", ["bright"]),
        ("suite.yaml", "- bright", "- {name: bright, label: renamed}", []),
        ("suite.yaml", "patch:4", "patch:8", ["bright", "logged", "random"]),
        ("suite.yaml", "name: tiny", "name: tiny\nbaseline: mean", ["bright", "logged", "random"]),
        ("models.py", "residual(),", "residual(seed=1),", ["bright", "logged", "random"]),
        ("models.py", "(16, 16)", "(20, 20)", ["bright", "logged", "random"]),
    ],
)
def test_an_edit_recomputes_what_it_touches_and_is_never_stale(suite, plugins, file, old, new, expected):
    run(suite, samples=2)
    edit(suite.parent / file, old, new)
    again = run(suite, samples=2)
    assert again.manifest["boards"][0]["computed"] == expected
    pd.testing.assert_frame_equal(again.scores, run(suite, samples=2, out="fresh").scores, atol=1e-5)


def test_a_changed_image_is_recomputed_alone(suite, plugins):
    before = values(run(suite), "bright", "peak")
    save_image(suite.parent / "photos/cat/0.png", seed=77)
    assert (values(run(suite), "bright", "peak") != before).sum() == 1
    assert len(Path("calls.txt").read_text()) == 7


LOAD = "float(open('power.txt').read())"


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        (f"POWER = {LOAD}", "POWER"),
        (f"K = {LOAD}\ndef get(): return K", "get()"),
        (f"class Settings:\n    k = {LOAD}", "Settings.k"),
        (f"import types\nS = types.SimpleNamespace(k=[{LOAD}])", "S.k[0]"),
        ("import helper", "helper.loaded()"),
    ],
)
def test_values_that_a_plugin_loads_are_part_of_its_key(suite, plugins, definition, use):
    edit(suite.parent / "helper.py", "POWER = 1", f"K = {LOAD}\ndef loaded(): return K")
    edit(plugins, "power * POWER", use)
    edit(plugins, "from helper import POWER", definition)
    for power, expected in [("1", ["bright", "logged", "random"]), ("1", []), ("2", ["bright"])]:
        Path("power.txt").write_text(power)
        assert computed(suite, samples=2) == expected


def test_a_file_named_by_a_parameter_is_part_of_the_key(suite, plugins):
    edit(plugins, "power: float = 1.0", "power: __import__('pathlib').Path")
    edit(plugins, "power * POWER", "float(power.read_text())")
    edit(suite, "- bright", "- {name: bright, power: power.txt}")
    for power, expected in [("1", ["bright", "logged", "random"]), ("1", []), ("2", ["bright"])]:
        (suite.parent / "power.txt").write_text(power)
        assert computed(suite, samples=2) == expected


def test_a_model_is_known_by_its_behaviour_too(suite):
    hook = f"net.register_forward_hook(lambda _, x, z, t={LOAD}: z * t)"
    edit(suite.parent / "models.py", "def tiny():\n    preprocess", "preprocess")
    edit(
        suite.parent / "models.py", "    return", f"def tiny():\n    net = residual()\n    {hook}\n    return"
    )
    edit(suite.parent / "models.py", "Classifier(residual()", "Classifier(net")
    for power, expected in [("1", ["random"]), ("1", []), ("9", ["random"])]:
        Path("power.txt").write_text(power)
        assert computed(suite, samples=2, methods="random") == expected


def test_a_plugin_that_cannot_be_cached_is_named(suite, plugins, capsys):
    edit(plugins, "from helper import POWER", "NUMBERS = (n for n in range(1, 99))")
    edit(plugins, "power * POWER", "next(NUMBERS)")
    run(suite, samples=2)
    assert computed(suite, samples=2) == ["bright"]
    assert "Results of bright are not cached: it uses a generator" in capsys.readouterr().err


def test_rules_and_background_recompute_only_the_methods_that_use_them(suite, plugins):
    edit(
        plugins,
        "def lift",
        "@xaibench.rule('relu')\ndef relu(relevance, output, a):\n    return 1 * relevance\n\n\ndef lift",
    )
    options = {"methods": "lrp,deep_shap,saliency", "samples": 2}
    before = values(run(suite, **options), "lrp", "peak")
    assert computed(suite, **options) == []
    edit(plugins, "1 * relevance", "2 * relevance")
    again = run(suite, **options)
    assert again.manifest["boards"][0]["computed"] == ["lrp"]
    assert values(again, "lrp", "peak") == pytest.approx(8 * before, rel=0.02)  # three ReLUs
    edit(suite, "name: tiny", "name: tiny\nbackground: 2")
    assert computed(suite, **options) == ["deep_shap"]


def test_explain_draws_maps_side_by_side(suite, command):
    photos, model = suite.parent / "photos", f"{suite.parent}/models.py:tiny"
    methods = "lrp,deep_shap,captum_guided_backprop"
    status, output = command("explain", model, photos / "cat", photos / "dog/1.png", "--methods", methods)
    assert status == 0 and "captum_guided_backprop: not applicable" in output
    assert Image.open("explanation.png").size == (4 * 231, 4 * 286)
    for wrong, hint in [(["nope.png"], "no file nope.png"), ([photos, "--target", 9], "between 0 and 4")]:
        status, output = command("explain", model, *wrong)
        assert status == 2 and hint in output


def test_a_damaged_cache_is_computed_again(suite, plugins):
    first = run(suite)
    for file in sorted(Path("results/.cache").glob("*/*.parquet"))[::2]:
        file.write_bytes(file.read_bytes()[:100])
    pd.testing.assert_frame_equal(run(suite).scores, first.scores, atol=1e-5)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("1 / 0", "failed: ZeroDivisionError"),
        ("probe.x[:, :, :3]", "failed: InputError: logged gave shape"),
        ("probe.x.mul_(0) / 0", "failed: FloatingPointError"),
        ("probe.module.train().model.register_forward_hook(print) + 1", "failed: TypeError"),
        ("__import__('sys').exit(3)", "failed: SystemExit"),
    ],
)
def test_a_failing_cell_spoils_nothing_else_and_is_not_cached(suite, plugins, command, body, status):
    expected = run(suite, out="clean", methods=["captum_saliency"])
    edit(plugins, "probe.x * 2", body)
    code, output = command("run", suite, "--no-track", "--methods", "logged,captum_saliency")
    result = xaibench.Result.load("results/tiny")
    assert code == 1 and status in output
    assert all(text.startswith(status) for text in statuses(result, "logged", "fidelity"))
    assert values(result, "captum_saliency", "fidelity") == pytest.approx(
        values(expected, "captum_saliency", "fidelity")
    )
    assert computed(suite, methods=["logged", "captum_saliency"]) == ["logged"]


def test_a_sample_that_the_preprocessing_rejects_fails_alone(suite):
    save_image(suite.parent / "photos/dog/odd.png", size=(9, 9))
    edit(suite.parent / "models.py", "Compose([", "Compose([lambda image: [image][image.width == 9], ")
    result = run(suite)
    failed = result.scores[result.scores["status"] != "ok"]
    assert set(failed["sample"]) == {"dog/odd.png"} and len(failed) == 3 * 5 and result.failed


def test_an_unreadable_image_is_listed_and_left_out_for_all(suite, command):
    (suite.parent / "photos/dog/broken.jpg").write_bytes(b"not an image")
    status, output = command("run", suite, "--no-track")
    assert status == 0 and "Left out dog/broken.jpg" in output
    assert set(pd.read_csv("results/tiny/leaderboard.csv").query("metric == 'fidelity'")["n"]) == {6}


def test_data_sets_and_models_can_be_plugins_too(suite):
    (suite.parent / "table.py").write_text(
        "import torch, xaibench\nfrom tests.networks import mlp\n"
        "xaibench.model('net')(lambda classes=2: mlp(classes=classes))\n"
        "@xaibench.dataset('rows')\n"
        "def rows(*, count: int):\n"
        "    return [xaibench.Sample(i, torch.randn(6), i % 4) for i in range(count)]\n"
    )
    suite.write_text(
        "datasets: [{name: rows, count: 5}]\n"
        "models: [{name: net, classes: 4}, {name: net, classes: 5, label: big}]\n"
        "methods: [occlusion, gradcam]\nmetrics: [fidelity]\nplugins: [table.py]"
    )
    result = run(suite)
    assert statuses(result, "occlusion", "fidelity") == ["ok"] * 10 and not result.failed
    assert statuses(result, "gradcam", "fidelity")[0].startswith("not applicable")
    assert ("dataset", "rows") not in REGISTRY


def test_labels_stay_text(suite):
    edit(suite, "- lrp", "- {name: lrp, label: '=<script>[red]'}")
    folder = run(suite).folder
    assert "=<script>" not in (folder / "report.html").read_text()
    assert "'=<script>[red]" in (folder / "leaderboard.csv").read_text()
    assert "=<script>[red]" in set(xaibench.Result.load(folder).leaderboard["method"])


def test_format_1_opens_whole(tmp_path):

    stored = Path(__file__).parent / "stored" / "format-1"
    result = xaibench.Result.load(stored)
    written = pd.read_csv(stored / "leaderboard.csv", dtype={"flag": str})
    pd.testing.assert_frame_equal(
        result.leaderboard.astype({"rank": float}), written.fillna({"flag": ""}), check_dtype=False, rtol=1e-5
    )
    result.write_views(tmp_path)
    assert (tmp_path / "report.html").read_text().count("data:image/png") == len(result.pictures) == 6
    assert xaibench.publish(shutil.copytree(stored, tmp_path / "old"))


def test_format_3_opens_whole(tmp_path):

    stored = Path(__file__).parent / "stored" / "format-3"
    result = xaibench.Result.load(stored)
    pd.testing.assert_frame_equal(
        result.judgement, pd.read_csv(stored / "judgement.csv"), check_dtype=False, atol=1e-5
    )
    assert result.manifest["boards"][0]["reliance"]["samples"] >= 8 and result.picture("ig", "")
    result.write_views(tmp_path)
    assert xaibench.publish(shutil.copytree(stored, tmp_path / "old"))


def test_list_shows_the_registry_without_importing_torch():
    assert {(item.kind, item.name) for item in listings() if item.kind != "suite"} == {
        key for key, entry in REGISTRY.items() if not entry.source
    }
    script = (
        "import sys; from xaibench.cli import app; app(['list'], standalone_mode=False); print(*sys.modules)"
    )
    words = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"shap_kernel", "fidelity", "imagenet-full"} <= set(words) and "torch" not in words
