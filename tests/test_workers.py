"""Ray: the same scores as from one process, whatever happens to the workers."""

import ipaddress
import os
import socket
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest

import xaibench
from tests.conftest import edit, save_image
from tests.networks import statuses
from xaibench.harness.running.cluster import _places
from xaibench.harness.running.connection import ray_connection

pytest.importorskip("ray")
import psutil  # Ray brings it

PLUGINS = """\
import ctypes, os, signal, time
from pathlib import Path

import xaibench
from helper import lift

HERE = Path(__file__).parent


@xaibench.rule("relu")
def doubled(relevance, output, a):
    return 2 * relevance


@xaibench.method("unlucky")
def unlucky(probe):
    with (HERE / "processes.txt").open("a") as log:
        print(os.getpid(), file=log)
    if "cat/4.png" in probe.batch.ids and (HERE / "doom").exists():
        doomed = (HERE / "doom").read_text()
        (HERE / "doom").unlink()
        os.kill(os.getppid() if doomed == "machine" else os.getpid(), signal.SIGKILL)
        time.sleep(60)
    return lift(probe.x)


@xaibench.metric("stuck")
def stuck(probe, scores):
    if scores.min() >= 1:  # for `unlucky` alone
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])  # as native code does not heed it
        time.sleep(600)
    return scores.sum(1)


@xaibench.metric("span", timed=True)
def span(probe, scores):
    started = time.time()
    time.sleep(0.05)
    with (HERE / "spans.txt").open("a") as log:
        print(started, time.time(), file=log)
    return scores.sum(1)
"""
TWO_MACHINES = """\
import sys
from unittest.mock import patch
from ray.cluster_utils import Cluster

with patch("ray._private.node.Node.start_api_server"):
    cluster = Cluster()
    for cores in (0, 1, 1):
        cluster.add_node(num_cpus=cores, include_dashboard=False, object_store_memory=80 * 2**20)
print(cluster.address, flush=True)
sys.stdin.read()
cluster.shutdown()
"""


@pytest.fixture
def project(suite, monkeypatch):
    monkeypatch.setattr("xaibench.harness.running.sweep.LARGEST_SHARD", 2)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "for-the-tests")
    monkeypatch.setenv("XDG_CACHE_HOME", str(suite.parents[1] / "cache"))  # for the workers
    (suite.parent / "helper.py").write_text("def lift(x):\n    return x.abs() + 1\n")
    (suite.parent / "mine.py").write_text(PLUGINS)
    edit(suite, "  - lrp\n", "  - lrp\n  - unlucky\n  - {name: smoothgrad, samples: 2}\n")
    edit(suite, "[fidelity, sparsity]", "[fidelity, sanity, span]\nplugins: [mine.py]\nprecision: float32")
    return suite.parent


@pytest.fixture
def two_machines(project):
    """A head that does no work, and two nodes that do. They start in another folder."""
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in quiet.items():
            patch.setenv(name, value)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": os.sep}
        with subprocess.Popen([sys.executable, "-c", TWO_MACHINES], **pipes) as cluster:
            yield cluster.stdout.readline().strip()


def run(suite, **options):
    return xaibench.run(suite, track=False, device="cpu", **options)


def assert_same(first, second):
    for table in ("scores", "residuals", "curves", "predictions"):
        pd.testing.assert_frame_equal(getattr(first, table), getattr(second, table), atol=1e-5)
    assert first.leaderboard["rank"].equals(second.leaderboard["rank"])
    assert first.pictures[["method", "sample"]].equals(second.pictures[["method", "sample"]])


def listening():
    sockets = [own for child in psutil.Process().children(True) for own in child.net_connections()]
    addresses = [ipaddress.ip_address(own.laddr.ip) for own in sockets if own.status == "LISTEN"]
    return [getattr(address, "ipv4_mapped", None) or address for address in addresses]


def test_two_workers_give_one_process_s_scores_though_one_is_killed(suite, project, capsys):
    expected = run(suite, out="alone")
    for name in ("processes.txt", "spans.txt"):
        (project / name).unlink()
    (project / "doom").write_text("worker")
    with ray_connection(None):
        assert len(listening()) > 2 and all(address.is_loopback for address in listening())
        assert_same(run(suite, workers=2), expected)
    assert "A worker died in unlucky" in capsys.readouterr().err and not (project / "doom").exists()
    processes = set((project / "processes.txt").read_text().split())
    assert len(processes) >= 2 and str(os.getpid()) not in processes
    spans = [list(map(float, line.split())) for line in (project / "spans.txt").read_text().splitlines()]
    assert len(spans) == 3 * 5 and all(a[1] <= b[0] or b[1] <= a[0] for a, b in combinations(spans, 2))
    assert (
        run(suite, metrics="fidelity,sanity").manifest["boards"][0]["computed"] == []
    )  # they share the cache


def test_a_plugin_that_kills_every_worker_fails_only_its_own_cell(suite, project):
    options = {"samples": 2, "methods": "unlucky,lrp"}
    result = run(suite, workers=2, metrics=[{"name": "stuck", "timeout": 0.5}, "fidelity"], **options)
    assert all(
        "keep dying while stuck scored unlucky" in text for text in statuses(result, "unlucky", "stuck")
    )
    assert result.scores["status"].str.startswith("failed").sum() == 2
    expected = run(suite, out="alone", metrics="fidelity", **options).scores
    scores = result.scores[result.scores["metric"] != "stuck"].reset_index(drop=True)
    pd.testing.assert_frame_equal(scores, expected, atol=1e-5)


def test_a_cluster_gives_one_process_s_scores_though_a_machine_is_lost(
    suite, project, two_machines, monkeypatch
):
    edit(
        suite,
        "models: [models.py:tiny]",
        "  - breast_cancer\nmodels:\n  - {name: models.py:tiny, datasets: [image_folder]}",
    )
    tabular = (
        "  - {name: mlp, datasets: [breast_cancer]}\n  - {name: gbm, trees: 5, datasets: [breast_cancer]}"
    )
    edit(suite, "features: patch:4", f"{tabular}\nsamples: 6")
    edit(suite, "path: ./photos", "path: ./photos, features: patch:4")
    edit(suite, "sanity, span", "label_sanity")
    expected = run(suite, out="alone")
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: project / "other cache")
    (project / "doom").write_text("machine")
    assert_same(run(suite, ray_address=two_machines), expected)
    assert not (project / "doom").exists() and not expected.failed


def test_a_worker_refuses_a_file_that_differs_from_the_planned_one(suite):
    from xaibench.harness.planning.plan import plan
    from xaibench.harness.running.remote import Parcel
    from xaibench.harness.settings.plugins import plugin_scope
    from xaibench.harness.settings.suite import load_suite

    @xaibench.method("weighted")
    def weighted(probe, *, weights: Path): ...

    edit(suite, "- lrp", "- {name: weighted, weights: weights.txt}")
    (suite.parent / "weights.txt").write_text("1")
    with plugin_scope() as files:
        loaded, cpu = load_suite(suite, files, None), xaibench.core.device.choose_device("cpu")
        (board,) = plan(
            loaded, None, cpu, print, pack=lambda build: Parcel.of(files, build, loaded.methods, [])
        )
        parcel = board.recipe()
    (suite.parent / "models.py").unlink()
    remote = parcel.open(cpu).board
    remote.verify(range(6))
    save_image(suite.parent / "photos/cat/2.png", seed=99)
    with pytest.raises(xaibench.InputError, match=r"cat/2\.png"):
        remote.verify(range(6))
    (suite.parent / "weights.txt").write_text("2")
    with pytest.raises(xaibench.InputError, match=r"weights\.txt"):
        parcel.open(cpu)


def test_a_wrong_address_is_refused_at_once(suite, command):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address, hint in [(f"127.0.0.1:{closed.getsockname()[1]}", "refused"), ("head", "HOST:PORT")]:
            status, output = command("run", suite, "--ray-address", address)
            assert status == 2 and hint in output


def test_workers_get_a_gpu_or_a_share_of_the_cores_each():
    server, head = {"CPU": 64, "GPU": 8}, {"CPU": 4}
    assert _places([head, server, server], None, "auto") == ("cuda", 16, 64, {"num_cpus": 8, "num_gpus": 1})
    assert _places([server], 3, "cpu") == ("cpu", 3, 64, {"num_cpus": 21, "num_gpus": 0})
    assert _places([head, head, {}], None, "auto") == ("cpu", 2, 4, {"num_cpus": 4, "num_gpus": 0})
    assert _places([{"CPU": 2}], 3, "auto")[3]["num_cpus"] == 0.666
    for workers, device, hint in [(9, "auto", "Ray has 8"), (2, "cuda:1", "CUDA_VISIBLE_DEVICES")]:
        with pytest.raises(xaibench.InputError, match=hint):
            _places([server], workers, device)
