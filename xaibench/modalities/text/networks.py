"""The built-in text classifiers. Each ignores its padding, which is on the right."""

import torch
from torch import Tensor, nn
from torch.nn import functional

DROPOUT = 0.3
HEADS = 4


class Network(nn.Module):
    """Embeddings, blocks on [B, T, width], the mean over tokens, and a linear layer."""

    def __init__(self, kind: str, table: Tensor, layers: int, width: int, classes: int) -> None:
        super().__init__()
        self.embedding, self.drop = nn.Embedding.from_pretrained(table, freeze=False), nn.Dropout(DROPOUT)
        self.fit = nn.Identity() if table.shape[1] == width else nn.Linear(table.shape[1], width)
        self.blocks = nn.ModuleList(BLOCKS[kind](width, depth) for depth in range(layers))
        self.head = nn.Linear(width, classes)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.classify(self.embedding(input_ids), attention_mask)

    def classify(self, x: Tensor, attention_mask: Tensor) -> Tensor:
        state = self.fit(self.drop(x))
        real = attention_mask[..., None].to(state.dtype)
        for block in self.blocks:
            state = block(state, real)
        return self.head(self.drop((state * (real / real.sum(1, keepdim=True))).sum(1)))


class Recurrence(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)

    def forward(self, state: Tensor, real: Tensor) -> Tensor:
        return self.lstm(state)[0]


class DilatedConvolution(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(width, width, 3, padding=2**depth, dilation=2**depth)

    def forward(self, state: Tensor, real: Tensor) -> Tensor:
        return state + self.convolution((state * real).transpose(1, 2)).transpose(1, 2).relu()


class Attention(nn.Module):
    """A Transformer block. Positions enter as a penalty on distance (ALiBi), so any length works."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.attention_norm, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.project, self.mlp_norm = nn.Linear(width, width), nn.LayerNorm(width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, state: Tensor, real: Tensor) -> Tensor:
        positions = torch.arange(state.shape[1], device=state.device)
        slopes = 4.0 ** -torch.arange(HEADS, device=state.device)
        penalty = slopes[:, None, None] * (positions[:, None] - positions).abs()
        bias = (real.transpose(1, 2)[:, None] - 1) * 1e9 - penalty
        heads = self.mix(self.attention_norm(state)).unflatten(-1, (3 * HEADS, -1)).transpose(1, 2)
        query, key, value = heads.chunk(3, dim=1)
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        state = state + self.project(attended.transpose(1, 2).flatten(2))
        return state + self.mlp(self.mlp_norm(state))


BLOCKS = {"lstm": Recurrence, "cnn": DilatedConvolution, "transformer": Attention}
