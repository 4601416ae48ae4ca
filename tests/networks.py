"""Small seeded models, and helpers that several test files share."""

import torch
from torch import nn
from torch.nn import functional


class Residual(nn.Module):
    """With what module hooks miss: an in-place skip connection and functional activations."""

    def __init__(self, bias):
        super().__init__()
        self.head = nn.Linear(8, 5, bias=bias)  # registered out of order on purpose
        self.norm = nn.BatchNorm2d(8) if bias else nn.Identity()
        self.stem = nn.Conv2d(3, 8, 3, padding=1, bias=bias)
        self.branch = nn.Conv2d(8, 8, 3, padding="same", groups=2, bias=bias)
        self.down = nn.Conv2d(8, 8, 3, stride=2, bias=bias)
        self.drop = nn.Dropout(0.5)

    def forward(self, x):
        x = functional.max_pool2d(functional.relu(self.stem(x)), 2)
        y = self.norm(self.branch(x))
        y += x
        y = self.down(y.relu_()).relu()
        return self.head(self.drop(functional.adaptive_avg_pool2d(y, 1).view(y.size(0), -1)))


class Sequence(nn.Module):
    """Embeddings [B, T, E] with an attention mask."""

    def __init__(self):
        super().__init__()
        self.mix, self.head = nn.Linear(4, 12), nn.Linear(4, 3)

    def forward(self, x, mask):
        query, key, value = self.mix(x).chunk(3, dim=-1)
        attended = functional.scaled_dot_product_attention(query, key, value, mask[:, None])
        return self.head((attended.tanh() * mask[..., None]).sum(1))


def initialised(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                scale = (2 / tensor[0].numel()) ** 0.5 if tensor.ndim > 1 else 0.2
                tensor.copy_(torch.randn(tensor.shape, generator=generator) * scale)
                if name.endswith(("running_var", "norm.weight")):
                    tensor.abs_().add_(0.5)
    return model.eval()


def residual(bias=True, seed=0):
    return initialised(Residual(bias), seed)


def plain_cnn():
    layers = [nn.Conv2d(3, 6, 3), nn.ReLU(True), nn.Conv2d(6, 8, 3, stride=2), nn.ReLU(True)]
    return initialised(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4)))


def mlp(inputs=6, classes=3):
    return initialised(nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, classes)))


def linear(weight, bias=None):
    weight = torch.as_tensor(weight)
    model = nn.Linear(weight.shape[1], len(weight), dtype=weight.dtype)
    model.load_state_dict({"weight": weight, "bias": torch.zeros(len(weight)) if bias is None else bias})
    return model


def distance(actual, expected):
    """The worst sample's relative L2 distance."""
    return float(((actual - expected).flatten(1).norm(dim=1) / expected.flatten(1).norm(dim=1)).max())


def values(result, method, metric):
    scores = result.scores
    return scores[(scores["method"] == method) & (scores["metric"] == metric)]["value"].to_numpy()


def statuses(result, method, metric):
    scores = result.scores
    return list(scores[(scores["method"] == method) & (scores["metric"] == metric)]["status"])
