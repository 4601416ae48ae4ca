"""The report in a browser, the exports, and the check for plugin authors."""

import csv
import re
from pathlib import Path

import pytest

import xaibench
import xaibench.testing
from tests.conftest import edit
from xaibench.outputs.export import latex_text, markdown_text
from xaibench.outputs.report import suite_file

MARKUP = r"=1+<img src=x onerror=alert(1)> \input{a} 5%_[b](c) |*d* $e$"


def test_the_report_is_offline_sortable_and_whole(suite, page):
    metrics = ["fidelity", "sparsity", {"name": "sanity", "stages": 2}, {"name": "runtime", "samples": 2}]
    result, requests, errors = xaibench.run(suite, metrics=metrics, track=False), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(report := Path("results/tiny/report.html").resolve().as_uri())
    assert page.locator(".verdict li").first.inner_text().startswith("Best on fidelity")
    seconds = result.leaderboard.query("metric == 'seconds'").sort_values("mean")["method"].tolist()
    for expected in (seconds, seconds[::-1]):
        page.get_by_role("columnheader", name=re.compile("^seconds")).click()
        assert [
            name.removesuffix(" †") for name in page.locator(".sortable tbody th").all_inner_texts()
        ] == expected
    assert page.locator("svg.chart circle").count() == 2 and page.locator(".curves polyline").count() == 3 * 3
    worst = result.scores.query("metric == 'fidelity' and method == 'ig'").nsmallest(2, "value")["sample"]
    assert all(page.locator(f'.pairs img[alt="ig on {sample}"]').count() == 1 for sample in worst)
    assert not errors and {url for url in requests if not url.startswith("data:")} == {report}


def test_the_written_out_suite_gives_the_same_run_and_a_rerun_the_same_pictures(suite):
    first = xaibench.run(suite, samples=5, track=False)
    assert first.manifest["command"] == f"xaibench run {suite} --samples 5"
    (suite.parent / "again.yaml").write_text(suite_file(first))
    for out in ("elsewhere", "results"):
        again = xaibench.run(suite.parent / "again.yaml", out=out, track=False)
        assert again.scores.equals(first.scores) and again.pictures.equals(first.pictures)


def test_markup_in_a_label_stays_text(suite, command):
    edit(suite, "steps: 4", f"steps: 4, label: '{MARKUP}'")
    edit(
        suite,
        "[fidelity, sparsity]",
        f"[{{name: fidelity, label: '{MARKUP}'}}, {{name: runtime, samples: 1}}]",
    )
    (suite.parent / "photos/cat/0.png").rename(suite.parent / "photos/cat/<img src=x>.png")
    result = xaibench.run(suite)
    for html in (Path("results/tiny/report.html").read_text(), result._repr_html_()):
        assert "<img src=x" not in html and "&lt;img src=x" in html
    with Path("results/tiny/leaderboard.csv").open() as file:
        assert f"'{MARKUP}" in {cell for row in csv.reader(file) for cell in row}
    latex = Path("results/tiny/leaderboard.tex").read_text()
    assert latex_text(MARKUP) in latex and set(re.findall(r"\\(in\w+)", latex)) == set()
    assert latex.count("{") - latex.count(r"\{") == latex.count("}") - latex.count(r"\}") and not re.search(
        r"(?<!\\)[%_#]", latex
    )
    Path("results/tiny/leaderboard.md").unlink()
    assert (
        command("report", "results/tiny")[0] == 0
        and Path("results/tiny/leaderboard.md").read_text() == result.to_markdown()
    )


def test_markdown_shows_names_as_they_are():
    from markdown_it import MarkdownIt
    from markupsafe import escape

    for text in (MARKUP, "captum_ig _a_ `b` ![c](d) ~~e~~ &amp; #1"):
        page = (
            MarkdownIt("commonmark")
            .enable(["table", "strikethrough"])
            .render(f"| h |\n|---|\n| {markdown_text(text)} |")
        )
        assert f"<td>{escape(text)}</td>" in page


PLUGINS = """
import itertools, torch, xaibench

calls = itertools.count(1)

@xaibench.method("good")
def good(probe, *, power: float):
    return (probe.x * probe.gradient()).abs() ** power

@xaibench.method("images_only")
def images_only(probe):
    if probe.x.ndim != 4:
        raise xaibench.NotApplicable("no image")
    return probe.x.sum(1)

@xaibench.method("misshapen")
def misshapen(probe):
    return probe.x.flatten()

@xaibench.method("restless")
def restless(probe):
    return probe.x * next(calls)

@xaibench.method("batched")
def batched(probe):
    return probe.x / probe.x.norm()

@xaibench.method("global_noise")
def global_noise(probe):
    return torch.rand_like(probe.x)

@xaibench.method("meddling")
def meddling(probe):
    next(probe.module.parameters()).data.mul_(2)
    return probe.x

@xaibench.method("hooked")
def hooked(probe):
    probe.module.model.register_forward_hook(lambda *_: None)
    return probe.x

@xaibench.method("boastful", promise="completeness")
def boastful(probe):
    return probe.x * 5

@xaibench.method("quitting")
def quitting(probe):
    raise SystemExit(0)

@xaibench.metric("peak", direction="higher")
def peak(probe, scores):
    return scores.abs().amax(1)

@xaibench.metric("padded", direction="higher")
def padded(probe, scores):
    return scores.abs().mean(1)
"""


def test_check_finds_each_broken_promise(command):
    Path("mine.py").write_text(PLUGINS)
    status, output = command("check", "mine.py", "--parameters", "{power: 2}")
    found = dict(line.split(": ", 1) for line in output.splitlines() if " on " in line)
    assert status == 1
    for kind in ("images", "texts", "graphs", "tables"):
        assert found[f"good on {kind}"] == found[f"peak on {kind}"] == "ok"
        assert found[f"images_only on {kind}"] == ("ok" if kind == "images" else "not applicable: no image")
        for name, said in {
            "misshapen": "shape",
            "restless": "second call",
            "batched": "its batch",
            "global_noise": "its batch",
            "meddling": "changes the model",
            "hooked": "changes the model",
            "boastful": "breaks completeness",
            "quitting": "SystemExit",
        }.items():
            assert said in found[f"{name} on {kind}"], name
    assert "NotApplicable" not in found["quitting on images"]
    assert found["padded on images"] == "ok" and "its batch" in found["padded on texts"]


def test_check_serves_pytest():
    assert {finding.status for finding in xaibench.testing.check("ig", steps=4)} == {"ok"}
    with pytest.raises(AssertionError, match="applies to none"):
        xaibench.testing.check("shap_tree")
