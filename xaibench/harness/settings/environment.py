"""The software and hardware that results depend on."""

import platform
import re
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import torch

from xaibench.core.digest import digest
from xaibench.harness.settings.shipped import PACKAGE

LIBRARIES = (
    "xaibench torch torchvision timm transformers tokenizers captum shap lime "
    "numpy scipy scikit-image scikit-learn pillow rdkit torch_geometric pandas quantus"
)


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES.split():
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


@cache
def code_digest() -> str:
    """Covers the libraries and all of xaibench that computes results."""
    parts = ("core", "kernels", "methods", "metrics", "modalities", "harness")
    files = sorted(file for part in parts for file in (PACKAGE / part).rglob("*.py"))
    return digest(versions(), [file.read_text(encoding="utf-8") for file in files])


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = name[1] if name else platform.processor() or platform.machine()
    return f"{processor}, {torch.get_num_threads()} threads"
