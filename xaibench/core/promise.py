"""What a method's scores should add up to. Every map is checked against its method's promise."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Promise:
    name: str
    total: Literal["difference", "logit", "one"]  # F(x) - F(baseline or background), F(x), or 1
    tolerance: float  # the board's summed |error| / summed |total| beyond which the method is flagged


COMPLETE = Promise("completeness", "difference", 0.01)
NEARLY_COMPLETE = Promise("completeness", "difference", 0.25)  # up to quadrature or sampling error
CONSERVED = Promise("conservation", "logit", 100)  # biases absorb or add a share, even several logits
EXCITED = Promise("conservation", "one", 1)

PROMISES = {"completeness": COMPLETE, "approximate completeness": NEARLY_COMPLETE, "conservation": CONSERVED}
