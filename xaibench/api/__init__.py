"""The Python interface."""

from xaibench.api.comparison import compare, score
from xaibench.api.explainer import Explainer
from xaibench.api.runs import diff, publish, run

__all__ = ["Explainer", "compare", "diff", "publish", "run", "score"]
