"""How a run's scores are shown to people. What is stored has every metric, at full precision."""

from collections.abc import Mapping

_LEAST_PLAIN = 0.001


def figure(value: float) -> str:
    """With four decimals, unless those would hide a small value."""
    if not value:
        return "0"
    return f"{value:.4f}" if abs(value) >= _LEAST_PLAIN else f"{value:.2e}"


def worth_showing(metrics: Mapping[str, float], classes: int) -> dict[str, float]:
    """Among five classes or fewer, the right one is always in the top five."""
    return {name: value for name, value in metrics.items() if classes > 5 or not name.endswith("/top5")}
