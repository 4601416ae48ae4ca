"""Runs LRP and DeepLIFT on one model of each timm family, with random weights, and checks the sums."""

import argparse
import re

import timm
import torch
from torch import Tensor, nn

from xaibench import Explainer, NotApplicable

FAMILIES = """
beit_base_patch16_224 cait_xxs24_224 coatnet_nano_rw_224 convit_tiny convmixer_768_32 convnext_atto
convnextv2_atto crossvit_tiny_240 cspresnet50 davit_tiny deit_tiny_distilled_patch16_224 densenet121 dla34
dpn68 edgenext_xx_small efficientformer_l1 efficientnet_b0 efficientvit_b0 ese_vovnet19b_dw
eva02_tiny_patch14_224 fastvit_t8 focalnet_tiny_srf ghostnet_050 gmlp_ti16_224 hgnetv2_b0 hrnet_w18_small
inception_next_atto inception_v3 legacy_xception levit_128s maxvit_pico_rw_256 mixer_s32_224 mobilenetv2_050
mobilenetv3_small_050 mobilevit_xxs nf_resnet26 pit_ti_224 poolformer_s12 pvt_v2_b0 regnety_002 repvgg_a0
res2net50_14w_8s resmlp_12_224 resnest14d resnet18 resnetv2_50x1_bit rexnet_100 selecsls42 skresnet18
swin_tiny_patch4_window7_224 tiny_vit_5m_224 tresnet_m vgg11_bn vit_tiny_patch16_224 volo_d1_224
xcit_nano_12_p16_224
"""
TOLERANCE = 1e-3
_ADDITIVE = re.compile(r"bias|beta|running_mean|token(_\d)?$|pos_?embe?d|embeddings?\.weight|wpe|wte")


@torch.no_grad()
def enliven(model: nn.Module, example: Tensor, **context: Tensor) -> nn.Module:
    """Default initialisation switches branches off and lets activations fade, which would test little."""
    for name, parameter in model.named_parameters():
        if _ADDITIVE.search(name):
            parameter.normal_(std=0.1)
        elif parameter.numel() == max(parameter.shape, default=1):
            parameter.uniform_(0.3, 0.7)
        elif not parameter.any():
            parameter.normal_(std=0.02)
    norms = [
        module for module in model.eval().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)
    ]
    for norm in norms:
        norm.train().momentum = 1
    model(example, **context)
    for norm in norms:
        norm.running_var += norm.running_mean.square() + 0.01  # the scale still holds once means are removed
    return model.eval()


@torch.no_grad()
def remove_biases(model: nn.Module) -> nn.Module:
    """Also whatever else is added to activations: BatchNorm's means, position embeddings, class tokens."""
    for name, tensor in model.state_dict().items():
        if _ADDITIVE.search(name) and tensor.is_floating_point():
            tensor.zero_()
    return model.train().eval()  # some models cache their attention biases until the mode changes


def residual(
    model: nn.Module, x: Tensor, method: str, context: dict[str, Tensor] | None = None, **options: object
) -> float:
    """The worst relative error of the map's sum: against the logit, or for DeepLIFT its change from zeros."""
    with torch.no_grad():
        logits, at_zero = (model(point, **(context or {})) for point in (x, 0 * x))
    totals = logits - at_zero if method == "deeplift" else logits
    target = totals.abs().argmax(1)
    maps = Explainer(model, method, precision="float32", **options)(x, target, context=context)
    return float((maps.flatten(1).sum(1) / totals.gather(1, target[:, None])[:, 0] - 1).abs().max())


def examine(name: str, dtype: torch.dtype = torch.float32) -> list[str]:
    """One row of the table."""
    torch.manual_seed(0)
    model = timm.create_model(name)
    samples = torch.randn(3, *model.pretrained_cfg["input_size"])
    x, model = samples[:1].to(dtype), enliven(model, samples[1:]).to(dtype)
    try:
        runs = 0 < Explainer(model, "lrp")(x).abs().sum() < torch.inf
        errors = [
            residual(model, x, "deeplift"),
            residual(remove_biases(model), x, "lrp", composite="cp_lrp"),
        ]
    except NotApplicable as reason:
        return [name, str(reason).partition(";")[0], "", ""]
    result = "blank map" if not runs else "works" if all(error < TOLERANCE for error in errors) else "inexact"
    return [name, result, *(f"{error:.0e}" for error in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=FAMILIES.split())
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    names, dtype = options.models, torch.float64 if options.float64 else torch.float32
    print("| Model | Result | `deeplift` error | LRP error without biases |\n|---|---|---|---|")
    working = 0
    for row in (examine(name, dtype) for name in names):
        print("|", " | ".join(row), "|", flush=True)
        working += row[1] == "works"
    print(f"\n{working} of {len(names)} work.")


if __name__ == "__main__":
    main()
