"""Times xaibench against its peers, checks that the results agree, and prints one table."""

import argparse
import os
import pkgutil
import re
import sys
import warnings
from pathlib import Path

import torch

from benchmarks.race import HEADINGS, Bench
from benchmarks.timing import best_rate, heading, row
from xaibench.core.device import choose_device, exact_arithmetic
from xaibench.harness.settings.environment import hardware

# By name, so that a part needs only its own peers installed.
PARTS = {
    "ig": "maps:ig",
    "lrp": "maps:lrp",
    "gradients": "maps:gradients",
    "perturbation": "perturbation:methods",
    "road": "perturbation:road",
    "evaluation": "evaluation:whole",
    "metrics": "evaluation:metrics",
    "text": "text:methods",
    "information": "text:information",
    "graphs": "graphs:ig",
    "tables": "tables:methods",
}


@exact_arithmetic()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="by default, all")
    parser.add_argument("--matching", default="", help="a regular expression for a row's work and model")
    parser.add_argument("--data", type=Path, default=os.environ.get("XAIBENCH_DATA"), help="holds imagenet/")
    parser.add_argument("--random-weights", action="store_true", help="for a machine without network")
    parser.add_argument("--weights", type=Path, help="state dicts, such as resnet18.pt, for ig and lrp")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device")
    options = parser.parse_args()
    bench = Bench(choose_device(options.device), options.data, not options.random_weights, options.weights)
    warnings.simplefilter("ignore")
    exact, halved = (best_rate(bench.device, dtype) / 1e9 for dtype in (torch.float32, torch.bfloat16))
    print(f"torch {torch.__version__}; at best {exact:.0f} GFLOP/s in float32 and {halved:.0f} in bfloat16")
    heading(*HEADINGS, "Hardware", "Command")
    disagreeing = []
    for part in options.parts or PARTS:
        torch.manual_seed(0)
        for race in pkgutil.resolve_name(f"benchmarks.{PARTS[part]}")(bench):
            if re.search(options.matching, name := f"{race.work} on {race.on}"):
                cells, agrees = race.run(bench.device, options.repeats)
                row(*cells, hardware(bench.device), f"`make speed only={part}`")
                disagreeing += [] if agrees else [name]
    for name in disagreeing:
        print(f"{name} is further from its peer than its tolerance", file=sys.stderr)
    return int(bool(disagreeing))


if __name__ == "__main__":
    sys.exit(main())
