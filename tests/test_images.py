"""Image files, folders, labels and model sources as users hold them."""

import os
import sys

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import xaibench
from tests.conftest import edit, save_image
from xaibench import InputError
from xaibench.core.batch import Batch
from xaibench.harness.planning.selection import select
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import load_suite
from xaibench.modalities.classes import class_indices
from xaibench.modalities.image import Images, files, models
from xaibench.modalities.image.datasets import image_folder, imagenet
from xaibench.modalities.image.files import read_image
from xaibench.modalities.records import read_pairs


def labels_of(samples):
    return {sample.id: sample.label for sample in samples}


@pytest.mark.parametrize("features", ["pixel", "patch:4", "patch:5", "slic:7"])
def test_pooling_keeps_the_total_and_masking_takes_whole_features(features):
    x = torch.nn.functional.interpolate(torch.randn(2, 3, 3, 3), (12, 14), mode="bilinear")
    batch = Batch(Images(), ["a", "b"], [0, 1], x, 0 * x, x).segmented(features)
    scores = batch.pool(x)
    torch.testing.assert_close(scores.sum(1), x.sum((1, 2, 3)), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(batch.pool(batch.spread(scores)), scores, atol=1e-3, rtol=1e-4)
    keep = torch.rand(scores.shape) < 0.5
    expected = torch.stack([x[row] * keep[row][batch.features[row]] for row in range(2)])
    assert torch.equal(batch.mask(torch.arange(2), keep), expected)


def test_patches_are_numbered_in_reading_order():
    x = torch.zeros(1, 3, 3, 3)
    assert Batch(Images(), ["a"], [0], x, x, x).segmented("patch:2").features[0, 0].tolist() == [
        [0, 0, 1],
        [0, 0, 1],
        [2, 2, 3],
    ]


def test_files_of_every_mode_read_as_a_viewer_shows_them(tmp_path):
    grey = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
    plain = Image.fromarray(grey)
    rotated = Image.Exif()
    rotated[0x0112] = 6
    forms = {
        "grey.png": (plain, {}),
        "palette.gif": (plain.convert("P"), {}),
        "alpha.png": (plain.convert("RGBA"), {}),
        "cmyk.tif": (plain.convert("CMYK"), {}),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 257), {}),
        "rotated.png": (plain.rotate(90, expand=True), {"exif": rotated}),
        "rotated.tif": (plain.rotate(90, expand=True), {"exif": rotated}),
        "big-endian.tif": (
            Image.frombytes("I;16B", (4, 3), (grey.astype(">u2") * 257).astype(">u2").tobytes()),
            {},
        ),
        "really a png.JPEG": (plain, {"format": "PNG"}),
    }
    for name, (image, options) in forms.items():
        image.save(tmp_path / name, **options)
        np.testing.assert_array_equal(read_image(tmp_path / name), np.dstack([grey] * 3), name)
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert (np.asarray(read_image(tmp_path / "clear.png")) == 255).all()
    with pytest.raises(ValueError, match="beyond the limits"):
        read_image(save_image(tmp_path / "strip.png", size=(1, 500)))


@pytest.mark.parametrize("inside", ["", "val", "ILSVRC/Data/CLS-LOC/val"])
def test_imagenet_as_wnid_folders(tmp_path, inside):
    for name in ("n02123045/a.JPEG", "n01440764/b.jpg", "n01440764/._b.jpg", ".cache/c.png"):
        save_image(tmp_path / inside / name)
    found = labels_of(imagenet(tmp_path))
    assert found == {"n01440764/b.jpg": "n01440764", "n02123045/a.JPEG": "n02123045"}
    assert class_indices(set(found.values()), None, 1000) == {"n01440764": 0, "n02123045": 281}


def test_imagenet_as_kaggle_ships_it(tmp_path):
    images = tmp_path / "ILSVRC/Data/CLS-LOC/val"
    save_image(images / "ILSVRC2012_val_00000001.JPEG")
    with pytest.raises(InputError, match=r"LOC_val_solution\.csv"):
        imagenet(tmp_path)
    (tmp_path / "LOC_val_solution.csv").write_text(
        "ImageId,PredictionString\nILSVRC2012_val_00000007,n01440764 1 2 3 4 \n"
        "ILSVRC2012_val_00000001,n02123045 5 6 7 8 n02123045 1 1 2 2 \n"
    )
    for folder in (tmp_path, images):
        assert labels_of(imagenet(folder)) == {"ILSVRC2012_val_00000001.JPEG": "n02123045"}


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,cat\nb.png,tabby\n",
        "\ufeffFile ; LABEL\r\n\r\na.png ; cat\r\n;\r\nb.png;tabby",
        'Exported labels\n\nid\tlabel\tfile\n1\tcat\ta.png\n2\t"tabby"\tb.png\n',
    ],
)
def test_label_files_as_people_save_them(tmp_path, text):
    (tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_pairs(tmp_path / "labels.csv", "file", "label") == {"a.png": "cat", "b.png": "tabby"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,labels\na,0\nb,1", "did you mean 'labels'"),
        ("file,label\na,0\nb,1\na,1", r"labels.csv:4: 'a' is labelled '1' here and '0' above"),
        ("file,label\na,0\nb,", "no row gives a label for b.png"),
        ("file,label\na,1\nb,2", "count from 0 or from 1"),
        ("file,label\na,0\nb,n/a", "mixes class numbers with 'n/a', the label of b.png"),
        ("file,label\na,cat\nb,#N/A", "no row gives a label for b.png"),
        ("file,label\na,0\nb,1\nA,1", "labels.csv:4: 'a' is labelled '1' here and '0' above"),
    ],
)
def test_doubtful_label_files_are_refused(tmp_path, text, message):
    for name in "ab":
        save_image(tmp_path / f"{name}.png")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        image_folder(tmp_path, labels=tmp_path / "labels.csv")


def test_image_folders_with_and_without_labels(tmp_path):
    save_image(tmp_path / "été/1.PNG")
    for litter in (".DS_Store", "été/.DS_Store", "été/._1.PNG", "été/Thumbs.db"):
        (tmp_path / litter).write_bytes(b"\0\0\0\1Bud1")
    assert labels_of(image_folder(tmp_path)) == {"été/1.PNG": "été"}
    assert labels_of(image_folder(tmp_path / "été")) == {"1.PNG": None}
    assert labels_of(image_folder(tmp_path, labels=False)) == {"été/1.PNG": None}
    (tmp_path / "labels.csv").write_text("file,label\n1,3.0\n", encoding="utf-8")
    assert labels_of(image_folder(tmp_path, labels=tmp_path / "labels.csv", first_label=1)) == {
        "été/1.PNG": 2
    }


def test_names_and_labels_match_whichever_system_wrote_them(tmp_path):
    for name in ("e\u0301.png", "\xe4.png", "c.png"):
        save_image(tmp_path / name)
    (tmp_path / "labels.csv").write_text(
        "file,label\n\xe9.png,Ch\xe8vre\na\u0308.png,Che\u0300vre\nC.PNG,CHÈVRE", encoding="utf-8"
    )
    found = labels_of(image_folder(tmp_path, labels=tmp_path / "labels.csv"))
    assert found == dict.fromkeys(["é.png", "ä.png", "c.png"], "Chèvre")
    assert class_indices({"chèvre"}, ["ant", "che\u0300vre"], 2) == {"chèvre": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_name_in_a_legacy_encoding_gives_an_id_that_can_be_stored(tmp_path):
    save_image(tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert labels_of(image_folder(tmp_path)) == {"caf\\xe9.png": None}


def selected(suite, **replacements):
    with plugin_scope() as plugins:
        loaded = load_suite(suite, plugins, replacements.pop("samples", None), **replacements)
        return select(loaded.datasets[0], None, loaded, print, False)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_damaged_and_huge_images_are_listed_and_never_trained_on(suite):
    photos = suite.parent / "photos"
    for index in range(6, 20):
        save_image(photos / "cat" / f"{index}.png", index)
    clean = selected(suite, models=["convnet"], samples=1)
    suite = suite.parent.rename(suite.parent.with_name("déplacé")) / suite.name  # its place must not matter
    photos = suite.parent / "photos"
    whole = save_image(photos / "cat" / "cut.jpg", size=(200, 200)).read_bytes()
    (photos / "cat" / "cut.jpg").write_bytes(whole[: len(whole) // 2])
    (photos / "dog" / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (photos / "dog" / "huge.pgm").write_bytes(b"P5 13000 13000 255 ")  # refused by its header alone
    messy = selected(suite, models=["convnet"], samples=1)
    assert messy.samples.keys() == clean.samples.keys() and messy.training.cache == clean.training.cache
    causes = {"cat/cut.jpg": "truncated", "dog/phone.HEIC": "format", "dog/huge.pgm": "150 megapixels"}
    for left_out in (messy.left_out, selected(suite).left_out):
        assert left_out.keys() == causes.keys() and all(causes[name] in left_out[name] for name in causes)


def test_a_later_run_decodes_only_images_that_have_changed(suite, monkeypatch):
    first, decoded = selected(suite), []
    files._passed.cache_clear()  # as in a new process
    monkeypatch.setattr(files, "read_image", lambda path: decoded.append(path.name) or read_image(path))
    assert selected(suite).samples == first.samples and not decoded
    (suite.parent / "photos/cat/0.png").write_bytes(b"")
    assert list(selected(suite).left_out) == ["cat/0.png"] and decoded == ["0.png"]


@pytest.mark.parametrize("folders", ["train/cat", "val", "train Test more", "train/cat more"])
def test_splits_are_no_classes(tmp_path, folders):
    for folder in folders.split():
        save_image(tmp_path / folder / "1.png")
    with pytest.raises(InputError, match="is a split"):
        image_folder(tmp_path)


@pytest.mark.parametrize("classes", [["bus", "car", "train"], ["invalid", "valid"]])
def test_a_class_may_have_a_split_s_name(tmp_path, classes):
    for name in classes:
        save_image(tmp_path / name / "1.png")
        (tmp_path / name / ".ipynb_checkpoints").mkdir()
    assert [sample.label for sample in image_folder(tmp_path)] == classes


def test_classes_as_mappings():
    for classes in ({"dog": 1, "cat": 0}, {1: "dog", 0: "cat"}):
        assert xaibench.Classifier(torch.nn.Identity(), classes=classes).classes == ["cat", "dog"]


def test_labels_find_their_classes():
    names = torchvision.models.ResNet18_Weights.DEFAULT.meta["categories"]
    expected = {"Goldfish": 1, "great_white_shark": 2, "n02123045": 281}
    for known in (None, names, models.imagenet_classes()):
        assert class_indices(set(expected), known, 1000) == expected
    assert class_indices({"dog", "ant"}, None, 2) == {"ant": 0, "dog": 1}
    assert class_indices({"7", "12"}, None, 1000) == {"7": 7, "12": 12}
    assert class_indices({"holiday", "work"}, names, 1000) == {}
    for labels, message in [
        ({"goldfish", "tenchh"}, "did you mean 'tench'"),
        ({"maillot"}, "fits"),
        ({1000}, "0 to 999"),
    ]:
        with pytest.raises(InputError, match=message):
            class_indices(labels, None, 1000)


def test_without_imagenet_the_photos_stand_in_and_say_so(suite, capsys):
    result = xaibench.run(
        "imagenet",
        models=[f"{suite.parent}/models.py:tiny"],
        methods=["saliency"],
        metrics=["fidelity"],
        track=False,
    )
    assert set(result.scores["dataset"]) == {"photos"} and result.scores["sample"].nunique() == 8
    assert sum("--data" in line for line in capsys.readouterr().err.splitlines()) == 1


def test_torchvision_models_bring_their_weights_and_preprocessing(tmp_path, monkeypatch):
    weights = torchvision.models.SqueezeNet1_1_Weights.DEFAULT
    saved = torchvision.models.squeezenet1_1().state_dict()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(saved, tmp_path / "hub/checkpoints" / weights.url.rpartition("/")[2])
    classifier = models.from_torchvision("squeezenet1_1")
    torch.testing.assert_close(classifier.module.state_dict(), saved)
    low, high = models.black_and_white(classifier.preprocess)
    assert (low[0, 0, 0], high[0, 0, 0]) == pytest.approx((-0.485 / 0.229, 0.515 / 0.229), rel=1e-5)


def test_a_hugging_face_folder_runs_with_its_own_processor_and_classes(suite):
    import transformers

    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[8], depths=[1], id2label={0: "dog", 1: "cat"}
    )
    transformers.ResNetForImageClassification(config).save_pretrained(suite.parent / "net")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(suite.parent / "net")
    edit(suite, "models.py:tiny", "hf:./net")
    result = xaibench.run(suite, methods=["lrp", "gradcam"], metrics=["fidelity"], track=False)
    assert result.scores["value"].notna().all()
    assert set(result.predictions.query("label == 0")["sample"].str[:3]) == {"dog"}

    transformers.ResNetModel(config).save_pretrained(suite.parent / "net")
    with pytest.raises(InputError, match="no trained classifier"):
        xaibench.run(suite, track=False)
