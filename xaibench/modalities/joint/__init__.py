"""Several inputs of one model, such as an image and a question: [B, elements], end to end."""

from xaibench.modalities.joint import questions

__all__ = ["questions"]
