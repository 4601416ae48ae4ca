"""The worst relative L2 distance from Captum and Zennit, with default settings, on many real images."""

import argparse
from pathlib import Path

from benchmarks import peers
from xaibench import Explainer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds imagenet/")
    parser.add_argument("--images", type=int, default=32, help="for LRP; IG gets a quarter of them")
    options = parser.parse_args()
    print("| Model | ig | epsilon_plus | stock Zennit | epsilon_gamma_box | stock Zennit |\n|" + "---|" * 6)
    for architecture in peers.WEIGHTS:
        model, twin = peers.model_pair(architecture)
        x = peers.real_images(model, options.images, options.data)
        target = model.requires_grad_(False)(x).argmax(1)
        pairs = [(Explainer(model, "ig")(x[::4]), peers.captum_ig(model, x[::4], target[::4], 4))]
        for composite in ("epsilon_plus", "epsilon_gamma_box"):
            ours = Explainer(model, "lrp", composite=composite, low=peers.LOW, high=peers.HIGH)(x)
            for exact in (True, False):
                with peers.zennit(twin, composite, exact) as zennit:
                    pairs.append((ours, zennit(x, target)))
        worst = [f"{peers.relative_l2(*pair).max():.2%}" for pair in pairs]
        print("|", " | ".join([architecture, *worst]), "|", flush=True)


if __name__ == "__main__":
    main()
