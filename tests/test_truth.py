"""Boxes, masks and generated tasks, and the judgement of metrics on them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import kendalltau
from torch import nn
from torchvision import transforms

import xaibench
from tests.conftest import save_image
from tests.networks import linear, plain_cnn
from xaibench import Classifier, InputError, Sample
from xaibench.harness.results.ranking import ranks
from xaibench.modalities.image import datasets
from xaibench.modalities.image.encoder import ImageReader
from xaibench.modalities.image.marks import read_marks

CROP = [transforms.Resize(16), transforms.CenterCrop(16), transforms.ToTensor()]
XML = """<annotation><size><width>{}</width><height>{}</height></size><object><name>n01440764</name>
<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object></annotation>"""


def spot(path, orientation=1):
    """Red from (24, 8) to (39, 15), in a 64 x 32 image."""
    pixels, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    pixels[8:16, 24:40, 0], exif[274] = 255, orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, "PNG", exif=exif)
    return Path(path)


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(
    "steps",
    [
        CROP,
        [*CROP, lambda x: (x - x.mean()) / (x.std() + 0.01)],
        [*CROP, lambda x: 1 - x],
        [lambda image: ImageOps.pad(image, (32, 32), color="white"), transforms.ToTensor()],
        [transforms.RandomCrop(24), transforms.RandomHorizontalFlip(), transforms.ToTensor()],
    ],
)
def test_a_box_lands_where_its_pixels_do(steps, orientation):
    path = spot("a.png", orientation)
    reader = ImageReader(Classifier(nn.Identity(), transforms.Compose(steps)), 0)
    x = reader.pixels(path, "a")
    redness = (x[0] - x[1]).abs()
    assert torch.equal(reader.marks(path, [(24, 8, 39, 15)], "a")[0], redness > redness.max() / 2)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("localization.txt", "val/ILSVRC2012_val_1.JPEG,24,8,39,15\n"),
        ("localization.txt", "Boxes\nimage;x0;y0;x1;y1\n\nval\\ILSVRC2012_VAL_1.jpeg;24,0;8;39;15\n"),
        (
            "LOC_val_solution.csv",
            "ImageId,PredictionString\nILSVRC2012_val_1,n01440764 24 8 31 15 n01440764 32 8 39 15 \n",
        ),
        ("localization.txt", "width,xmin,xmax,ymin,ymax,filename\n64,24,39,8,15,ILSVRC2012_val_1.JPEG\n"),
        ("ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_1.xml", XML.format(64, 32, 24, 8, 39, 15)),
        ("ILSVRC/Annotations/CLS-LOC/val/ILSVRC2012_val_1.xml", XML.format(128, 64, 48, 16, 79, 31)),
    ],
)
def test_every_layout_of_boxes_marks_the_same_pixels(name, content, tmp_path):
    path = spot(tmp_path / "val/n01440764/ILSVRC2012_val_1.JPEG")
    spot(path.with_stem("ILSVRC2012_val_2"))
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(content)
    marked, other = datasets.imagenet_loc(tmp_path)
    assert other.truth is None
    assert np.array_equal(
        np.asarray(read_marks(path, marked.truth))[..., 0], np.asarray(Image.open(path))[..., 0]
    )


@pytest.mark.parametrize(
    ("name", "mode", "scale"), [("cat/a.png", "L", 1), ("A_mask.png", "P", 1), ("a.jpg", "RGB", 255)]
)
def test_masks_are_found_by_name_and_are_no_images(name, mode, scale, tmp_path):
    path = spot(tmp_path / "photos/cat/a.png")
    expected = np.asarray(Image.open(path))[..., 0] > 0
    (mask := tmp_path / "photos/masks" / name).parent.mkdir(parents=True)
    Image.fromarray(scale * expected[::2, ::2].astype(np.uint8)).convert(mode).save(mask)
    (sample,) = datasets.image_folder(tmp_path / "photos", masks=tmp_path / "photos/masks")
    assert sample.label == "cat" and np.array_equal(
        np.asarray(read_marks(path, sample.truth))[..., 0] > 0, expected
    )


@pytest.mark.parametrize("kind", ["white first", "black on nothing", "voc", "ringing", "no background"])
def test_a_mask_is_what_a_viewer_shows(kind):
    path = spot("a.png")
    expected = np.asarray(Image.open(path))[..., 0] > 0
    indices = Image.fromarray((~expected).astype(np.uint8) + (np.arange(64) == 0).astype(np.uint8))
    if kind == "ringing":
        Image.fromarray((200 * expected + np.arange(64) % 50).astype(np.uint8)).save("mask.png")
    else:
        colours = {
            "white first": [255] * 3 + [0] * 6,
            "black on nothing": [0] * 9,
            "voc": [128, 0, 0, 0, 0, 0, 224, 224, 192],
        }
        indices.putpalette(colours.get(kind, range(1, 10)))
        indices.save("mask.png", **{"transparency": b"\xff\0\0"} if kind == "black on nothing" else {})
    if kind == "no background":
        with pytest.raises(InputError, match="no black or transparent"):
            read_marks(path, "mask.png")
    else:
        assert np.array_equal(np.asarray(read_marks(path, "mask.png"))[..., 0] > 0, expected)


def test_boxes_for_another_size_are_upright_or_refused():
    path = spot("a.png", orientation=6)
    Path("a.xml").write_text(XML.format(32, 64, 16, 24, 23, 39))
    assert np.array_equal(read_marks(path, "a.xml"), read_marks(path, [(24, 8, 39, 15)]))
    Path("a.xml").write_text(XML.format(64, 64, 16, 24, 23, 39))
    for truth, message in (("a.xml", "64 x 64 pixels"), ([(3, 3, 490, 20)], "outside")):
        with pytest.raises(InputError, match=message):
            read_marks(path, truth)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat/a.png,24,8,16,8", "left, top, right and bottom"),
        ("cat/a.png,0.1,0.1,0.5,0.5", "in pixels"),
        ("file,x,y,w,h\ncat/a.png,1,1,5,5", "name the corners as x0 y0 x1 y1"),
        ("a.png,1,1,5,5", "not clear which image"),
        ("cat/a.png,1,1,5,5\ndog/a.png,1,1,5", "a box is four numbers"),
        ("b.png,1,1,5,5", "marks none of the images"),
    ],
)
def test_unclear_boxes_are_refused(content, message, tmp_path):
    for label in ("cat", "dog"):
        spot(tmp_path / "photos" / label / "a.png")
    (tmp_path / "boxes.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        datasets.image_folder(tmp_path / "photos", boxes=tmp_path / "boxes.csv")


def test_an_edited_mask_is_scored_again_and_a_misshapen_one_left_out(suite):
    suite.write_text(
        suite.read_text().replace("path: ./photos", "path: ./photos, labels: false, masks: masks")
    )
    save_image(suite.parent / "masks/1.png", size=(20, 60))
    shares = []
    for columns in (6, 12):
        Image.fromarray(np.tile(np.arange(24) < columns, (20, 1))).save(suite.parent / "masks/0.png")
        result = xaibench.run(suite, methods=["random"], metrics=["pointing_game"], track=False)
        shares += result.scores.query("metric == 'marked_share'")["value"].dropna().tolist()
    assert shares == [0.25, 0.5] and "60 x 20" in result.manifest["boards"][0]["left_out"]["dog/1.png"]


def test_real_boxes(data):
    samples = datasets.imagenet_loc(data / "imagenet_loc")
    assert len(samples) == 27 and sum(len(sample.truth) for sample in samples) == 46
    assert all(np.asarray(read_marks(sample.data, sample.truth)).any() for sample in samples)


TASKS = {
    "planted_cue": "{name: convnet, epochs: 4}",
    "clever_hans": "{name: convnet, epochs: 4}",
    "keywords": "{name: cnn, width: 32, layers: 2, epochs: 4}",
    "known_terms": "mlp",
    "shape_questions": "{name: answerer, epochs: 6}",
}


@pytest.mark.parametrize("task", TASKS)
def test_each_model_uses_its_planted_signal_and_every_metric_prefers_the_true_map(task):
    @xaibench.method("reversed")
    def reverse(probe):
        return -xaibench.methods.controls.true_map(probe)

    features = "" if task in ("keywords", "known_terms") else ", size: 1500, features: 'patch:4'"
    Path("s.yaml").write_text(
        f"{{datasets: [{{name: {task}{features}}}], models: [{TASKS[task]}], samples: 24,"
        " methods: [true_map, reversed], metrics: [auprc, auroc, pointing_game, rank_accuracy, fidelity,"
        " comprehensiveness, sufficiency, faithfulness_correlation, infidelity, monotonicity]}"
    )
    result = xaibench.run("s.yaml", track=False)
    (facts,) = result.manifest["boards"]
    assert (
        facts["accuracy"] > 0.85
        and facts["reliance"]["without_marked"] < 0.4 < 0.85 < facts["reliance"]["without_others"]
    )
    known = result.scores.query("metric == 'auroc'").dropna()["sample"]
    means = result.scores[result.scores["sample"].isin(known)].groupby(["metric", "method"])["value"].mean()
    for name, column in result.columns.items():
        if column.direction:
            merits = means[name] * (1 if column.direction == "higher" else -1)
            assert merits.idxmax() == "true_map", name


def run_on_marks(marked):
    """The model reads the first four of twelve columns."""
    rows = torch.rand(40, 12, generator=torch.Generator().manual_seed(0)) + 0.5
    xaibench.dataset("given")(lambda: [Sample(str(at), row, 1, truth=marked) for at, row in enumerate(rows)])
    xaibench.model("four")(lambda: linear([[1.0] * 4 + [0.0] * 8], torch.tensor([-1.0])))
    for number in range(5):
        xaibench.method(f"noisy{number}")(
            lambda probe, *, n=number: probe.x * probe.gradient() + n * probe.noise(str(n))
        )
    ladder = ", ".join(f"{{name: true_map, noise: {noise}, label: '{noise}'}}" for noise in (1.0, 0.0, 0.5))
    Path("s.yaml").write_text(
        f"{{datasets: [given], models: [four], methods: [noisy0, noisy1, noisy2, noisy3, noisy4, {ladder}],"
        " metrics: [auroc, fidelity, {name: max_sensitivity, draws: 1}, {name: runtime, samples: 1}]}"
    )
    return xaibench.run("s.yaml", track=False)


def test_the_judgement_is_kendalls_tau_and_counts_the_falling_steps():
    result = run_on_marks(torch.arange(12) < 4)
    assert result.manifest["boards"][0]["reliance"] == {
        "samples": 40,
        "without_marked": 0,
        "without_others": 1,
    }
    judgement = pd.read_csv("results/s/judgement.csv", index_col="metric")
    assert list(judgement.index) == ["fidelity", "deletion", "insertion", "max_sensitivity"]
    means = result.leaderboard.pivot(index="method", columns="metric", values="mean").drop(
        ["0.0", "0.5", "1.0"]
    )
    for name, sign in (("fidelity", 1), ("deletion", -1), ("max_sensitivity", -1)):
        assert judgement["agreement"][name] == pytest.approx(
            kendalltau(sign * means[name], means["auroc"])[0], abs=1e-4
        )
    assert judgement["falls"].tolist() == [2, 2, 2, 0] and set(judgement["steps"]) == {2}
    assert (
        judgement["low"]["fidelity"] > 0.5
        and "The metrics, judged" in Path("results/s/report.html").read_text()
    )


def test_marks_that_the_model_ignores_judge_nothing():
    assert run_on_marks(torch.arange(12) >= 8).judgement.empty
    assert "does not clearly rely" in Path("results/s/report.html").read_text()


def test_rounding_separates_no_ranks():
    values = pd.Series(np.linspace(1, 2, 50))
    table = pd.DataFrame({"a": values, "b": values + 1e-7, "c": values + 1e-3})
    assert ranks(table, xaibench.Column("higher")).tolist() == [2, 2, 1]


def test_quantus_metrics_run_under_their_names(images):
    pytest.importorskip("quantus")
    metrics = [
        "quantus:Sparseness",
        "sparsity",
        {"name": "quantus:MaxSensitivity", "nr_samples": 2},
        {"name": "quantus:MPRT", "skip_layers": True},
        {"name": "quantus:FaithfulnessCorrelation", "nr_runs": 10, "subset_size": 64},
        "quantus:PointingGame",
    ]
    result = xaibench.compare(plain_cnn(), images[:2], ["saliency"], metrics)
    assert not result.failed, set(result.scores["status"])
    means = result.leaderboard.pivot(index="method", columns="metric", values="mean")
    np.testing.assert_allclose(means["quantus:Sparseness"], means["gini"], atol=1e-4)
    assert means["quantus:MaxSensitivity"]["random"] == 0 < means["quantus:MaxSensitivity"]["saliency"]
    assert means["quantus:MPRT"]["saliency"] < 0.9 < means["quantus:MPRT"]["random"]
    assert (
        result.columns["quantus:MaxSensitivity"].direction == "lower"
        and means["quantus:PointingGame"].isna().all()
    )
    for spec, message in (
        ("quantus:Sparsenes", "quantus:Sparseness"),
        ({"name": "quantus:MPRT", "sed": 1}, "'seed'"),
    ):
        with pytest.raises(InputError, match=message):
            xaibench.compare(plain_cnn(), images, ["saliency"], [spec])
