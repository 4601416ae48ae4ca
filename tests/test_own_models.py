"""A model from its class, checkpoint and preprocessing, and the suite that `xaibench init` writes."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image
from ruamel.yaml import YAML
from safetensors.torch import save_file
from torchvision import transforms

import xaibench
from tests.conftest import edit
from tests.networks import residual, values

NET = """\
from __future__ import annotations
from torch import nn
from torchvision import transforms


class Net(nn.Sequential):
    def __init__(self, outputs: int = 2):
        super().__init__(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(4 * 6 * 6, outputs))


shrink = transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])
"""
STEPS = "{resize: 10, crop: 8, mean: [0.5], std: [0.2, 0.3, 0.4]}"


@pytest.fixture
def net(suite):
    (suite.parent / "net.py").write_text(NET)
    exec(NET, names := {})
    torch.save((made := names["Net"](3)).state_dict(), suite.parent / "net.pt")
    entry = (
        f"{{name: net.py:Net, outputs: 3, checkpoint: net.pt, classes: [dog, eel, cat], preprocess: {STEPS}}}"
    )
    edit(suite, "models.py:tiny", entry)
    return made


def run(suite):
    return xaibench.run(suite, methods="input_x_gradient", metrics="complexity", samples=2, track=False)


def test_an_entry_gives_what_the_model_and_torchvision_do_by_hand(suite, net):
    result = run(suite)
    steps = [transforms.Resize(10), transforms.CenterCrop(8), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize([0.5] * 3, [0.2, 0.3, 0.4])])
    x = torch.stack(
        [prepare(Image.open(suite.parent / "photos" / at)) for at in result.predictions["sample"]]
    )
    expected = xaibench.compare(net, x, ["input_x_gradient"], ["complexity"], features="patch:4")
    assert values(result, "input_x_gradient", "complexity") == pytest.approx(
        values(expected, "input_x_gradient", "complexity")
    )
    labels = [0 if sample.startswith("dog") else 2 for sample in result.predictions["sample"]]
    assert list(result.predictions["label"]) == labels


def test_checkpoints_load_as_training_loops_save_them_and_edits_are_seen(suite, net):
    state, file = net.state_dict(), suite.parent / "net.pt"
    edit(suite, STEPS, "net.py:shrink")
    assert run(suite).manifest["suite"]["models"][0]["preprocess"] == "net.py:shrink"
    wrapped = {f"module._orig_mod.{name}": value for name, value in state.items()}
    optimiser = torch.optim.Adam(net.parameters()).state_dict()
    for saved in (wrapped, {"state_dict": wrapped, "optimizer": optimiser, "loss": torch.tensor(0.1)}):
        torch.save(saved, file)
        assert run(suite).manifest["boards"][0]["computed"] == []
    torch.save({name: 2 * value for name, value in state.items()}, file)
    assert run(suite).manifest["boards"][0]["computed"]
    save_file(state, suite.parent / "net.safetensors")
    edit(suite, "net.pt", "net.safetensors")
    assert run(suite).manifest["boards"][0]["computed"] == []
    edit(suite.parent / "net.py", "ToTensor()]", "ToTensor(), lambda x: 1 - x]")
    assert run(suite).manifest["boards"][0]["computed"]


@pytest.mark.parametrize(
    ("saved", "hint"),
    [
        (lambda state: {"model": state, "ema": state}, r"several sets of weights \(model, ema\)"),
        (lambda state: dict(list(state.items())[:2]), "does not fit.*Missing key"),
        (lambda state: state | {"3.bias": torch.zeros(9)}, "does not fit.*size mismatch"),
        (lambda state: residual().state_dict(), "none of the model's weights"),
        (lambda state: residual(), "holds more than weights"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(suite, net, saved, hint):
    torch.save(saved(net.state_dict()), suite.parent / "net.pt")
    with pytest.raises(xaibench.InputError, match=hint):
        run(suite)


def test_a_fine_tuned_timm_model_needs_no_code(suite):
    import timm

    net = timm.create_model("test_resnet", num_classes=2)
    net.fc.bias.data[1] = 99
    torch.save(net.state_dict(), suite.parent / "net.pt")
    edit(suite, "models.py:tiny", "{name: 'timm:test_resnet', num_classes: 2, checkpoint: net.pt}")
    with pytest.raises(xaibench.InputError, match="pretrained: false"):
        run(suite)
    edit(suite, "num_classes", "pretrained: false, num_classes")
    assert set(run(suite).predictions["predicted"]) == {1}


def test_init_writes_paths_from_the_suite_s_folder_and_overwrites_nothing(suite, net, command):
    words = ["init", "{name: project/net.py:Net, outputs: 3}", "project/photos", "--out", "other/first.yaml"]
    assert "pass --checkpoint" in command(*words)[1] and not Path("other/first.yaml").exists()
    status, output = command(*words, "--checkpoint", "project/net.pt")
    assert status == 0 and "a guess: make it as in training" in output
    (model,) = YAML().load(Path("other/first.yaml"))["models"]
    assert (model["name"], model["checkpoint"]) == ("../project/net.py:Net", "../project/net.pt")
    assert "exists already" in command(*words, "--checkpoint", "project/net.pt")[1]


TEXTS = ["it came very late today", "all of it was fine"] * 2
SMILES = ["CC(=O)Oc1ccccc1", "ClCC[N+](C)(C)C"] * 2


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        (
            {"Id": range(4), "Note: #1": TEXTS, "1e3": list("abab")},
            [],
            {"name": "text_file", "text_column": "Note: #1", "label_column": "1e3"},
        ),
        ({"Note": TEXTS, "A": list("abab"), "B": list("aabb")}, [], "one of: A, B"),
        ({"Note": TEXTS}, ["--label-column", "nite"], "did you mean 'Note'"),
        ({"Mol": SMILES}, [], {"name": "smiles_file", "smiles_column": "Mol"}),
        ({"a": range(4), "b": list("abab")}, [], "one of: a, b"),
        (
            {"a": range(4), "b": list("abab")},
            ["--label-column", "B"],
            {"name": "table_file", "label_column": "b"},
        ),
    ],
)
def test_init_finds_the_columns_or_asks(command, columns, options, expected):
    pd.DataFrame(columns).to_csv("my data.csv", sep=";", index=False)
    status, output = command("init", "linear", "my data.csv", *options)
    if isinstance(expected, str):
        assert status == 2 and expected in output
    else:
        assert YAML(typ="safe").load(Path("suite.yaml"))["datasets"] == [expected | {"path": "my data.csv"}]


def test_a_suite_file_stands_for_its_model_and_data(suite, net, command):
    assert command("explain", suite, "--methods", "lrp", "--samples", 2, "--out", "two.png")[0] == 0
    assert command("explain", suite, suite.parent / "photos/cat/0.png", "--methods", "lrp")[0] == 0
    assert Image.open("two.png").height == 2 * Image.open("explanation.png").height
    assert "give no others" in command("explain", suite, "--dataset", "photos")[1]
