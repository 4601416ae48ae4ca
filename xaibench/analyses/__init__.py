"""Analyses that go beyond a leaderboard. Each is one function that returns tables and a figure."""

from xaibench.analyses.concepts import concept_attributes
from xaibench.analyses.erasure import minimal_erasures
from xaibench.analyses.layers import information
from xaibench.analyses.result import Analysis
from xaibench.analyses.substructures import substructures
from xaibench.analyses.swaps import word_swaps
from xaibench.analyses.words import vocabulary

__all__ = [
    "Analysis",
    "concept_attributes",
    "information",
    "minimal_erasures",
    "substructures",
    "vocabulary",
    "word_swaps",
]
