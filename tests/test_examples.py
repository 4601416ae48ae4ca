"""The examples and the README's snippets, as they are written but at a small size."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

from tests.conftest import DATA, save_image
from xaibench.harness.settings.plugins import plugin_scope
from xaibench.harness.settings.suite import load_suite

ROOT = Path(__file__).parents[1]
# Without real data, tests have no network either.
OFFLINE = {
    'timm:resnet18.a1_in1k"': 'timm:test_resnet", pretrained: false',
    'timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k"': 'timm:test_vit", pretrained: false',
    '"hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"': "transformer, epochs: 1",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture
def follow(command, monkeypatch):
    """Runs the commands of one example in a copy of it, and returns what each printed."""

    def run(name, samples):
        (block,) = (own for own in blocks("examples/README.md", "sh") if own.startswith(f"cd {name}\n"))
        Path(name).mkdir(exist_ok=True)
        for file in (ROOT / "examples" / name).glob("*.py"):
            shutil.copy(file, name)
        monkeypatch.chdir(name)
        printed = []
        for program, *words in map(shlex.split, block.splitlines()[1:]):
            if program == "python":
                with monkeypatch.context() as script:
                    script.syspath_prepend(Path.cwd())
                    runpy.run_path(words[0])
                for file in Path().glob("*.py"):
                    sys.modules.pop(file.stem, None)
            else:
                status, output = command(*words, *["--samples", samples, "--no-track"] * (words[0] == "run"))
                assert status == 0, output
                printed.append(output)
        return printed

    return run


def test_a_new_method_is_checked_compared_and_exported(follow):
    suite = (ROOT / "examples/new_method/suite.yaml").read_text()
    with plugin_scope() as files:
        assert len(load_suite(ROOT / "examples/new_method/suite.yaml", files, None).methods) == 1 + 10 + 1
    for pretrained, small in OFFLINE.items():
        assert pretrained in suite
        suite = suite.replace(pretrained, small)
    Path("new_method").mkdir()
    Path("new_method/suite.yaml").write_text(suite.replace("patch:32", "patch:80").replace("128}", "48}"))
    checked, _ = follow("new_method", 1)
    assert checked.count("ok") == 4
    table = pd.read_csv("results/new-method/leaderboard.csv").query("metric == 'fidelity' and n == 1")
    assert table.groupby("model")["method"].nunique().to_list() == [12, 12, 12]
    assert Path("results/new-method/leaderboard.tex").read_text().count("\nhalfway") >= 3


def test_a_fine_tuned_classifier_and_a_csv_export_get_a_recommendation(follow, capsys):
    _, ran = follow("own_texts", 4)
    assert "accuracy 100.0%" in ran and "Best on fidelity" in ran
    assert len(Path("suite.yaml").read_text().splitlines()) < 15
    (snippet,) = blocks("examples/README.md", "python")
    exec(snippet.replace("head(32)", "head(3)"), {})
    assert len(snippet.splitlines()) <= 5 and "Best on fidelity" in capsys.readouterr().out


def test_a_module_a_checkpoint_and_a_folder_get_a_recommendation(follow):
    _, ran = follow("own_images", 2)
    assert "accuracy 100.0%" in ran and "Best on fidelity" in ran and "not cached" not in ran
    assert len(Path("suite.yaml").read_text().splitlines()) < 15


def test_a_chemist_finds_the_group_that_decides(follow):
    _, ran, analysed = follow("own_molecules", 4)
    assert "Best on fidelity" in ran and "random_drop" in analysed
    fragments = pd.read_csv("results/analyses/substructures.csv")
    strongest = fragments[fragments["relied_on"]].iloc[0]
    assert "[N+]" in strongest["fragment"] and strongest["positive_share"] == 1


def test_the_readme_s_snippets(command):
    (snippet,) = blocks("README.md", "python")
    names = {}
    exec(snippet.replace("pretrained=True", f"pretrained={bool(DATA)}").replace("224", "32"), names)
    assert names["maps"].shape == names["inputs"].shape and not names["result"].failed

    (explain,) = re.findall(r"`xaibench (explain timm:.*?)`", (ROOT / "README.md").read_text())
    save_image(Path("cat.jpg"))
    words = [
        word if ":" not in word else "{name: 'timm:test_resnet', pretrained: false}"
        for word in explain.split()
    ]
    assert command(*words)[0] == 0 and Path("explanation.png").exists()

    makefile = (ROOT / "Makefile").read_text()
    for line in blocks("README.md", "sh")[0].splitlines():
        _, target, *settings = shlex.split(line, comments=True)
        assert f"\n{target}:" in makefile
        for name in (setting.removeprefix("suite=") for setting in settings if "suite=" in setting):
            with plugin_scope() as files:
                methods = load_suite(name, files, None).methods
            assert re.findall(r"(\d+) methods", line) in ([], [str(len(methods))])
