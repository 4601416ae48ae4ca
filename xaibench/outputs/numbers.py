"""Figures, written alike in every output."""


def number(value: float, extra: int = 0) -> str:
    size = abs(value)
    if value == round(value):
        return f"{value:z.0f}"
    decimals = 0 if size >= 100 else 2 + sum(size < limit for limit in (0.1, 0.01, 0.001))
    return f"{value:z.{decimals + extra}f}"


def rounded(value: float) -> float:
    """To two digits."""
    return float(f"{value:.2g}")


def seconds(value: float) -> str:
    return f"{rounded(value):g} s" if rounded(value) >= 1 else f"{rounded(1000 * value):g} ms"
