"""Methods that run a backward pass on images, against Captum and Zennit."""

from collections.abc import Iterator
from functools import partial

import timm
import torch
from torch import Tensor, nn

from benchmarks import peers
from benchmarks.race import Bench, Race
from benchmarks.timing import floor

STEPS = 32
UNTUNED = [("efficientnet_b0.ra_in1k", 224), ("convnext_tiny.fb_in1k", 128), ("resnet18.a1_in1k", 64)]
COMPOSITES = {"z+": "epsilon_plus", "gamma": "epsilon_gamma_box"}


@torch.no_grad()
def inputs(bench: Bench, model: nn.Module, count: int, size: int = 224) -> tuple[Tensor, Tensor]:
    """Images and their predicted classes. It moves the model to the device."""
    x = nn.functional.interpolate(peers.real_images(model, count, bench.data), size, mode="area")
    x = x.to(bench.device)
    return x, model.to(bench.device)(x).argmax(1)


def ig(bench: Bench) -> Iterator[Race]:
    for name, size in [*((name, 224) for name in peers.WEIGHTS), *UNTUNED]:
        tuned = name in peers.WEIGHTS
        model = (
            peers.model_pair(name, bench.pretrained, bench.weights)[0]
            if tuned
            else timm.create_model(name, bench.pretrained)
        )
        x, target = inputs(bench, model.eval(), bench.pick(1, 16), size)
        yield Race(
            f"`ig`, {STEPS} steps",
            f"{name.partition('.')[0]}, {size} px",
            "Captum",
            partial(peers.captum_ig, model, x, target),
            bench.explaining(model, "ig", x, target, steps=STEPS),
            len(x),
            bench.pick((2, 4, 8) if size > 128 else (8, 16, 32), (64, 128, 256)),
            default_chunk=STEPS,
            floor=floor(partial(model, x), bench.device, STEPS, STEPS),
            target=bench.pick(2, 2.5) if tuned else None,
            other="float32" if tuned else None,
        )


def lrp(bench: Bench) -> Iterator[Race]:
    many = bench.pick(4, 128)
    for name, size, count in [*((name, 224, many) for name in peers.WEIGHTS), ("resnet50", 96, 1)]:
        model, twin = peers.model_pair(name, bench.pretrained, bench.weights)
        x, target = inputs(bench, model, count, size)
        for rule, composite in COMPOSITES.items():
            with peers.zennit(twin.to(bench.device), composite) as zennit:
                yield Race(
                    f"`lrp`, {rule}",
                    f"{name}, {count} x {size} px",
                    "Zennit",
                    partial(zennit, x, target),
                    bench.explaining(
                        model, "lrp", x, target, composite=composite, low=peers.LOW, high=peers.HIGH
                    ),
                    count,
                    bench.pick((1, 2, 4), (32, 64, 128))[:count],
                    default_chunk=count,
                    tolerance=0.02,
                    floor=floor(partial(model, x), bench.device, 1, 2),
                    target=4 if count == many else None,
                    other="float32" if count == many else None,
                )


def gradients(bench: Bench) -> Iterator[Race]:
    model = peers.model_pair("resnet18", bench.pretrained)[0]
    for layer in model.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = False  # or Captum's DeepLift refuses it
    passes = {"saliency": 2, "guided_backprop": 2, "gradcam": 1, "deeplift": 3}
    for count, methods in ((bench.pick(16, 128), list(passes)), (1, ["saliency"])):
        x, target = inputs(bench, model, count)
        for method in methods:
            yield Race(
                f"`{method}`",
                f"resnet18, {count} x 224 px",
                "Captum",
                partial(peers.captum_map, model, method, x, target),
                bench.explaining(model, method, x, target),
                count,
                bench.pick((2, 4, 8), (32, 64, 128))[:count],
                floor=floor(partial(model, x), bench.device, passes[method]),
            )
