"""A model from its class, checkpoint and preprocessing, and the suite that `xaibench init` writes."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from ruamel.yaml import YAML
from safetensors.torch import save_file
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

import xaibench
from tests.conftest import edit
from tests.networks import residual, values
from tests.texts import text_model
from xaibench.modalities.image.models import from_timm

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


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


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
    others = {
        "args": argparse.Namespace(out=Path()),
        "best": np.float64(0.9),
        "log": np.ones(3),
        "trap": Payload(),
    }
    for saved in (
        wrapped,
        {"state_dict": wrapped, "optimizer": optimiser, "loss": torch.tensor(0.1)} | others,
    ):
        torch.save(saved, file)
        assert run(suite).manifest["boards"][0]["computed"] == []
    assert not Path("ran").exists()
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


@pytest.mark.parametrize(
    ("saved", "expected"),
    [(["b", "a", "c"], ["b", "a", "c"]), ({2: "c", 0: "b"}, ["b", "1", "c"])],
)
def test_a_saved_timm_model_keeps_its_class_names(saved, expected):
    import timm

    net = timm.create_model("test_resnet", num_classes=3)
    timm.models._hub.save_for_hf(net, "net", {"label_names": saved}, safe_serialization=True)
    assert list(from_timm("local-dir:net").classes) == expected


def test_a_timm_backbone_s_features_are_no_logits():
    with pytest.raises(xaibench.InputError, match="no classification head"):
        from_timm("vit_small_patch16_224.dino", pretrained=False)


def test_init_writes_paths_from_the_suite_s_folder_and_overwrites_nothing(suite, net, command):
    words = ["init", "{name: project/net.py:Net, outputs: 3}", "project/photos", "--out", "other/first.yaml"]
    assert "pass --checkpoint" in command(*words)[1] and not Path("other/first.yaml").exists()
    status, output = command(*words, "--checkpoint", "project/net.pt")
    assert status == 2 and "[1, 3, 224, 224]" in output and "other/first.yaml is written" in output
    assert "a guess: make it as in training" in Path("other/first.yaml").read_text()
    (model,) = YAML().load(Path("other/first.yaml"))["models"]
    assert (model["name"], model["checkpoint"]) == ("../project/net.py:Net", "../project/net.pt")
    assert "exists already" in command(*words, "--checkpoint", "project/net.pt")[1]


def test_init_takes_the_held_out_images_of_a_split_folder(suite, command):
    for split in ("train", "Val", "test"):
        shutil.copytree(suite.parent / "photos", Path("images", split))
    assert command("init", "project/models.py:tiny", "images")[0] == 0
    assert YAML().load(Path("suite.yaml"))["datasets"][0]["path"] == "images/Val"


def test_init_keeps_a_class_that_has_a_split_s_name(suite, command):
    (suite.parent / "photos/cat").rename(suite.parent / "photos/valid")
    command("init", "project/models.py:tiny", "project/photos")
    assert YAML().load(Path("suite.yaml"))["datasets"][0]["path"] == "project/photos"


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


BRIGHT = """\
from torch import nn


class Bright(nn.Sequential):
    def __init__(self, side):
        super().__init__(nn.Flatten(), nn.Linear(3 * side * side, 1))
"""


@pytest.fixture
def bright():
    """One logit, which is positive for "bright", though that is the first label in the alphabet."""
    Path("bright.py").write_text(BRIGHT)
    exec(BRIGHT, names := {})
    net = names["Bright"](4).requires_grad_(False)
    net[1].weight.fill_(1), net[1].bias.fill_(-24)
    torch.save(net.state_dict(), "bright.pt")
    for label, least in {"bright": 200, "dark": 0}.items():
        Path("images", label).mkdir(parents=True)
        for at in range(12):
            Image.new("RGB", (4, 4), (least + at,) * 3).save(f"images/{label}/{at}.png")
    return net


def test_the_model_s_answers_refute_a_wrong_order_of_classes(bright, command):
    words = ["images", "--checkpoint", "bright.pt", "--preprocess", "{resize: [4, 4], mean: 0}"]
    assert "'{name: bright.py:Bright, width: 64}'" in command("init", "bright.py:Bright", *words)[1]
    _, written = command("init", "{name: bright.py:Bright, side: 4}", *words)
    assert "classes: [dark, bright]  # a guess" in written
    assert run("suite.yaml").manifest["boards"][0]["accuracy"] == 1
    edit(Path("suite.yaml"), "classes:", "# classes:")
    with pytest.raises(xaibench.InputError, match=r"0 of 24 samples, and on 24 with `classes: \['dark', 'br"):
        run("suite.yaml")

    torch.save({"model": bright.state_dict(), "class_to_idx": {"bright": 1, "dark": 0}}, "bright.pt")
    assert run("suite.yaml").manifest["boards"][0]["accuracy"] == 1
    torch.save({name: -value for name, value in bright.state_dict().items()}, "bright.pt")
    result = run("suite.yaml")
    assert result.manifest["boards"][0]["accuracy"] == 1 and "in order: bright, dark" in result.to_markdown()


def test_compare_takes_a_data_set_and_a_classifier(bright):
    folder = datasets.ImageFolder("images", transforms.ToTensor())
    named = xaibench.Classifier(bright, transforms.ToTensor(), classes=["dark", "bright"])
    x = torch.stack([image for image, _ in folder])
    expected = xaibench.compare(bright, x, ["input_x_gradient"], ["fidelity"], labels=[1] * 12 + [0] * 12)
    for given in (folder, DataLoader(Subset(folder, range(24)), 5, shuffle=True)):
        result = xaibench.compare(named, given, ["input_x_gradient"], ["fidelity"])
        assert result.scores.equals(expected.scores) and result.predictions.equals(expected.predictions)

    class Endless(torch.utils.data.Dataset):  # only its length ends it
        def __len__(self):
            return 24

        def __getitem__(self, at):
            return x[at % 24], int(at < 12)

    assert xaibench.compare(bright, Endless(), ["input_x_gradient"], ["fidelity"]).scores.equals(
        expected.scores
    )
    with pytest.raises(xaibench.InputError, match="give the model its `classes`"):
        xaibench.compare(bright, folder, ["saliency"])
    with pytest.raises(xaibench.InputError, match="give it the model's transform"):
        xaibench.compare(bright, datasets.ImageFolder("images"))


def test_a_pipeline_and_labels_in_words_and_a_folder_without_its_tokenizer():
    import transformers

    (model, words), texts = text_model("bert"), pd.Series(["a good film", "a dull plot"], index=[7, 3])
    model.config.id2label = {at: f"mood {at}" for at in range(model.config.num_labels)}
    pipeline = transformers.pipeline(
        "text-classification",
        model,
        tokenizer=transformers.PreTrainedTokenizerFast(tokenizer_object=words),
        device="cpu",
    )
    labels = pd.Series([answer["label"].upper() for answer in pipeline(list(texts))], index=texts.index)
    assert (
        xaibench.compare(pipeline, texts, ["saliency"], labels=labels).manifest["boards"][0]["accuracy"] == 1
    )
    model.save_pretrained("bare")
    with pytest.raises(xaibench.InputError, match="the tokenizer knows no words"):
        xaibench.Explainer(model, "ig", tokenizer=transformers.AutoTokenizer.from_pretrained("bare"))(["a"])


def test_a_method_in_another_library_s_form_is_told_about_the_probe():
    with pytest.raises(xaibench.InputError, match="must take a `probe`"):
        xaibench.method("mine")(lambda model, x, target: x)


def test_nothing_is_bold_where_random_shares_the_first_rank():
    x = torch.rand(12, 20) + 1
    net = torch.nn.Linear(20, 2, bias=False).requires_grad_(False)
    net.weight.zero_()[0, :10] = 0.2
    right = x * net.weight[0]

    def table(**maps):
        return xaibench.score(net, x, maps).to_latex()

    assert table(right=right, reversed=-right).count("textbf") == 1
    assert "textbf" not in table(reversed=-right)
