"""Figures, written alike in every output."""


def number(value: float) -> str:
    size = abs(value)
    if size >= 100 or value == round(value):
        return f"{value:z.0f}"
    return f"{value:z.{2 if size >= 0.1 else 3 if size >= 0.01 else 4 if size >= 0.001 else 5}f}"


def rounded(value: float) -> float:
    """To two digits."""
    return float(f"{value:.2g}")


def seconds(value: float) -> str:
    return f"{rounded(value):g} s" if rounded(value) >= 1 else f"{rounded(1000 * value):g} ms"
