"""Prints the tables of docs/pope.md from a run of the molecules suite."""

import argparse

import pandas as pd

import xaibench
from benchmarks.speed import heading, row
from xaibench.harness.results.ranking import intervals

# Occlusion fidelity on BBBP, BACE and Tox21; contrastivity and sparsity of the BBBP maps.
AUTHORS = {
    "positive_gradient": ((0.19, 0.39, 0.53), 0.00, 0.00),
    "gradcam": ((0.17, 0.36, 0.11), 1.00, 0.04),
    "gradcam_avg": ((0.17, 0.38, 0.17), 1.00, 0.03),
    "excitation_backprop": ((0.18, 0.38, 0.19), 0.43, 0.34),
    "contrastive_eb": ((0.18, 0.35, 0.12), 0.93, 0.26),
}
DATASETS = ("bbbp", "bace", "tox21")


def with_interval(values: pd.Series) -> str:
    (low,), (high,) = intervals(values.to_numpy()[:, None], 0)
    return f"{values.mean():z.2f} ({low:z.2f} to {high:z.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", default="results/molecules")
    scores = xaibench.Result.load(parser.parse_args().folder).scores
    table = scores.pivot(index=["dataset", "method", "sample"], columns="metric", values="value")
    heading("Data set", "Method", "Authors", "Here", "Atoms removed", "As many at random", "Lead over that")
    for at, dataset in enumerate(DATASETS):
        for method, (fidelities, *_) in AUTHORS.items():
            own = table.loc[dataset, method]
            ours, share, control = (
                own[name] for name in ("occlusion_fidelity", "occluded_share", "random_occlusion")
            )
            figures = (
                with_interval(ours),
                f"{share.mean():.0%}",
                f"{control.mean():.2f}",
                with_interval(ours - control),
            )
            row(dataset, f"`{method}`", f"{fidelities[at]:.2f}", *figures)
    means = table.groupby(["dataset", "method"]).mean()
    heading(
        "Method", "Contrastivity, authors", "Here", "Sparsity, authors", "Here", "`fidelity`", "With `delete`"
    )
    for method in [
        *AUTHORS,
        "ig",
        "lrp",
        "deeplift",
        "occlusion",
        "lime",
        "shap_kernel",
        "pyg_gnn_explainer",
        "random",
    ]:
        contrastivity, sparsity, fidelity, deleting = (
            " / ".join(f"{means[name][dataset, method]:z.2f}" for dataset in DATASETS)
            for name in ("contrastivity", "sparsity", "fidelity", "deleting")
        )
        theirs = [f"{value:.2f}" for value in AUTHORS[method][1:]] if method in AUTHORS else ["", ""]
        row(f"`{method}`", theirs[0], contrastivity, theirs[1], sparsity, fidelity, deleting)


if __name__ == "__main__":
    main()
