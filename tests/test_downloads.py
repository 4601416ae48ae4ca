"""Downloads and stored weights heal when they are damaged, and nothing in them runs unasked."""

import gzip
import hashlib
import io
import json
import zipfile
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import torch
import torchvision

from tests.conftest import edit
from xaibench import InputError
from xaibench.core.data import TrainingSet
from xaibench.harness.settings.models import load_classifier
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import load_suite
from xaibench.modalities.download import locate
from xaibench.modalities.image.models import from_torchvision
from xaibench.modalities.weights import trained_once

TABLE = b"smiles,label\n" + b"CCO,1\n" * 50
OWN_CODE = """\
from pathlib import Path

from transformers import ResNetConfig, ResNetForImageClassification

Path("ran").touch()


class Config(ResNetConfig):
    model_type = "own"


class Net(ResNetForImageClassification):
    config_class = Config
"""


class Payload:
    """Leaves a trace if it is unpickled."""

    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, TABLE)
    return buffer.getvalue()


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def load_model(suite):
    with plugin_scope() as files:
        return load_classifier(load_suite(suite, files, None).models[0], 0)


@pytest.mark.parametrize(
    ("served", "wanted", "content", "expected"),
    [
        ("a.csv", "a.csv", TABLE, TABLE),
        ("a.zip", "set/a.csv", zipped("set/a.csv"), TABLE),
        ("a.csv.gz", "a.csv.gz", *[gzip.compress(TABLE)] * 2),
        ("a.zip", "a.zip", *[zipped("a.csv")] * 2),
    ],
    ids=["plain", "member", "gzip", "archive"],
)
def test_the_same_call_heals_a_broken_download(
    served, wanted, content, expected, server, tmp_path, monkeypatch
):
    def fetch():
        return locate("set", tmp_path / "nowhere", [wanted], f"{server}/{served}")[0]

    broken_off = [] if served == "a.csv" else [content[:-9]]  # plain text does not show where it should end
    for answer in (b"<html>Log in</html>", *broken_off):
        (tmp_path / "site" / served).write_bytes(answer)
        with pytest.raises(InputError, match="its download failed"):
            fetch()
    (tmp_path / "site" / served).write_bytes(content)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="its download failed"):
        patch.setattr(SimpleHTTPRequestHandler, "copyfile", lambda _, file, line: line.write(file.read(20)))
        fetch()
    assert fetch().read_bytes() == expected
    cut(fetch())
    assert fetch().read_bytes() == expected


def test_a_downloaded_archive_writes_only_the_wanted_files(server, tmp_path):
    names = ["a.csv", "a.csv/../../../../escaped", "../escaped", str(tmp_path / "escaped")]
    (tmp_path / "site" / "a.zip").write_bytes(zipped(*names))
    assert locate("set", tmp_path / "nowhere", ["a.csv"], f"{server}/a.zip")[0].read_bytes() == TABLE
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("damage", [cut, lambda path: path.write_bytes(path.read_bytes()[:-8] + bytes(8))])
def test_damaged_weights_are_trained_again(damage, tmp_path):
    def train():
        trainings.append(torch.randn(100))
        return {"weight": trainings[-1]}, {"best": 3}

    trainings, data = [], TrainingSet([], [], 0, tmp_path, print)
    for count in (1, 1, 2, 2):
        if count > len(trainings) > 0:
            damage(*tmp_path.glob("*.safetensors"))
        weights, notes = trained_once("net", None, [], data, train)
        assert (
            len(trainings) == count and torch.equal(weights["weight"], trainings[0]) and notes == {"best": 3}
        )


@pytest.mark.parametrize("damage", [cut, lambda path: torch.save(Payload(), path)])
def test_torchvision_downloads_again_what_is_not_plain_weights(damage, server, tmp_path, monkeypatch):
    torch.save(saved := torchvision.models.squeezenet1_1().state_dict(), file := tmp_path / "weights")
    name = f"net-{hashlib.sha256(file.read_bytes()).hexdigest()[:8]}.pth"
    file.rename(tmp_path / "site" / name)
    monkeypatch.setattr(torchvision.models.SqueezeNet1_1_Weights.DEFAULT.value, "url", f"{server}/{name}")
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    from_torchvision("squeezenet1_1")
    damage(tmp_path / "hub" / "checkpoints" / name)
    torch.testing.assert_close(from_torchvision("squeezenet1_1").module.state_dict(), saved)
    assert not Path("ran").exists()


def test_a_damaged_checkpoint_of_the_user_is_named_as_such(suite):
    torch.save({"weight": torch.ones(1000)}, "net.pt")
    cut(Path("net.pt"))
    edit(suite.parent / "models.py", "def tiny():\n", "def tiny():\n    import torch; torch.load('net.pt')\n")
    with pytest.raises(InputError, match=r"models\[0\]: .*tiny: its checkpoint is damaged"):
        load_model(suite)


@pytest.fixture
def net(suite):
    """The folder of the Hugging Face model that the suite names."""
    import transformers

    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    transformers.ResNetForImageClassification(config).save_pretrained(folder := suite.parent / "net")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(folder)
    edit(suite, "models.py:tiny", "{name: hf:./net}")
    return folder


def test_a_hugging_face_checkpoint_must_be_whole_and_only_weights(suite, net):
    cut(net / "model.safetensors")
    with pytest.raises(InputError, match=r"hf:\./net: its checkpoint is damaged"):
        load_model(suite)
    (net / "model.safetensors").unlink()
    torch.save(Payload(), net / "pytorch_model.bin")
    with pytest.raises(InputError, match="holds more than weights"):
        load_model(suite)
    assert not Path("ran").exists()


def test_a_models_own_code_runs_only_if_the_suite_asks(suite, net, tmp_path, monkeypatch):
    for module in ("dynamic_module_utils", "utils.hub"):
        monkeypatch.setattr(f"transformers.{module}.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (net / "own.py").write_text(OWN_CODE)
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Net"}
    config = json.loads((net / "config.json").read_text()) | {"model_type": "own", "auto_map": classes}
    (net / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="set `trust_remote_code: true`"):
        load_model(suite)
    assert not Path("ran").exists()
    edit(suite, "hf:./net", "hf:./net, trust_remote_code: true")
    assert type(load_model(suite).module).__name__ == "Net" and Path("ran").exists()
