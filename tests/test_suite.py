"""A wrong suite stops before any work, naming the place and the nearest valid name."""

from pathlib import Path

import pytest

import xaibench
from tests.conftest import edit
from xaibench.core.registry import REGISTRY
from xaibench.harness.settings import shipped
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import load_suite


@pytest.mark.parametrize(
    ("old", "new", "place", "hint"),
    [
        ("- lrp", "- lpr", "suite.yaml:7: methods[0]", "did you mean 'lrp'"),
        ("steps: 4", "stpes: 4", "suite.yaml:8: methods[1].stpes", "did you mean 'steps'"),
        ("steps: 4", "steps: many", "suite.yaml:8: methods[1].steps", "integer, not 'many'"),
        ("steps: 4", "steps: true", "suite.yaml:8: methods[1].steps", "integer"),
        ("steps: 4", "features: slick:9", "suite.yaml:8: methods[1].features", "did you mean 'slic:100'"),
        ("- lrp", "- {name: lrp, composite: montavan}", "suite.yaml:7: methods[0].composite", "'montavon'"),
        ("- lrp", "- {name: gradcam, layer: stme}", "suite.yaml:7: methods[0].layer", "did you mean 'stem'"),
        ("- lrp", "- ig", "suite.yaml:8: methods[1]", "`label`"),
        ("- lrp", "- lrp: {composite: auto}", "suite.yaml:7: methods[0]", "{name: ig, steps: 32}"),
        ("metrics:", "metrcs:", "suite.yaml:9: metrcs", "did you mean 'metrics'"),
        ("sparsity", "sparcity", "suite.yaml:9: metrics[1]", "did you mean 'sparsity'"),
        ("image_folder", "imagefolder", "suite.yaml:3: datasets[0]", "did you mean 'image_folder'"),
        ("./photos", "./fotos", "suite.yaml:3: datasets[0].path", "there is no folder"),
        ("patch:4", "pixels", "suite.yaml:5: features", "did you mean 'pixel'"),
        ("models.py:tiny", "models.py:tony", "suite.yaml:4: models[0]", "did you mean 'tiny'"),
        (
            "models.py:tiny",
            "timm:resnet18.a1_in1",
            "suite.yaml:4: models[0]",
            "did you mean 'resnet18.a1_in1k'",
        ),
        ("models.py:tiny", "torchvision:resnt18", "suite.yaml:4: models[0]", "did you mean 'resnet18'"),
        ("models.py:tiny", "resnet18", "suite.yaml:4: models[0]", ":resnet18'"),
        ("name: tiny", "name: ../up", "suite.yaml:1: name", "folder"),
        ("name: tiny", "fill: [blur, road]", "suite.yaml:1: fill", "{name: fidelity, fill: ["),
        ("steps: 4", "tolerance: 0,5", "suite.yaml:8: methods[1]", "write numbers as 0.5"),
        ("steps: 4", f"steps: {[*range(1, 258)]}", "suite.yaml:8: methods[1]", "257 variants"),
        ("name: tiny", "samples: 0", "suite.yaml:1: samples", "greater than or equal to 1"),
        ("name: tiny", "plugins: [nope.py]", "suite.yaml:1: plugins[0]", "there is no file"),
        ("name: tiny", "features: pixel", "line 5", "duplicate key"),
        ("models: [models.py:tiny]\n", "", "suite.yaml:1", "'models' is required"),
        ("name: tiny", "name: !!python/object/apply:print [1]", "line 1", "not valid YAML"),
    ],
)
def test_mistakes_in_the_file(suite, command, old, new, place, hint):
    edit(suite, old, new)
    status, output = command("run", suite)
    assert status == 2 and place in output and hint in output
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["run", "imagnet"], "did you mean 'imagenet'"),
        (
            ["run", "imagenet", "--methods", "ig,limee"],
            "methods: unknown method 'limee'; did you mean 'lime'",
        ),
        (["run", "imagenet", "--samples", "0"], "greater than or equal to 1"),
        (["run", "imagenet", "--data", "nowhere"], "--data: there is no folder nowhere"),
        (["run", "imagenet", "--data", "."], "holds no ImageNet"),
        (["run", "imagenet-full"], "no folder for imagenet"),
        (["run", "imagenet", "--device", "gpu"], "this machine has cpu"),
        (["publish", "."], "holds no results"),
        (["ui"], "run a suite first"),
    ],
)
def test_mistakes_on_the_command_line(command, arguments, hint):
    status, output = command(*arguments)
    assert status == 2 and hint in output
    assert not Path("results").exists()


def test_a_plugin_cannot_replace_the_control_and_its_errors_have_a_line(suite, command):
    (suite.parent / "mine.py").write_text(
        "import xaibench\n\nxaibench.method('random')(lambda probe: probe.x)\n"
    )
    edit(suite, "name: tiny", "plugins: [mine.py]")
    status, output = command("run", suite)
    assert status == 2 and "mine.py:3" in output and "already defined" in output


def test_a_plugin_keeps_a_name_that_is_also_built_in(suite):
    (suite.parent / "mine.py").write_text(
        "import xaibench\n\nxaibench.metric('sufficiency')(lambda p, s: [7.0] * len(p))\n"
    )
    edit(suite, "name: tiny", "plugins: [mine.py]")
    with pytest.warns(UserWarning, match="takes the place of xaibench's own 'sufficiency'"):
        assert set(xaibench.run(suite, metrics="sufficiency", track=False).scores["value"]) == {7}
    assert not REGISTRY["metric", "sufficiency"].source


def test_yaml_as_editors_save_it(suite):
    text = suite.read_text().replace("- lrp", "- {name: smoothgrad, noise: 1e-6}")
    suite = suite.with_name("Été 2026.YAML")
    suite.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    with plugin_scope() as files:
        assert load_suite(suite, files, None).methods[0].parameters["noise"] == 0.000001


def test_sweeps_that_multiply_beyond_the_limit_are_refused(suite, command):
    steps = f"steps: {[*range(2, 252)]}"
    edit(suite, "steps: 4", steps)
    edit(suite, "fidelity", f"{{name: fidelity, {steps}}}")
    edit(suite, "./photos", "./photos, features: [pixel, patch:2]")
    status, output = command("run", suite)
    assert status == 2 and "252 methods x 251 metrics is beyond the limit of 100,000" in output


@pytest.mark.parametrize("name", shipped.suites())
def test_shipped_suites_are_valid(name):
    with plugin_scope() as files:
        assert load_suite(name, files, None).name == name
