"""Metrics as people see them: which way is better, and how a score is shown. This imports no torch."""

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


HIGHER_IS_BETTER = {
    **dict.fromkeys(("top1", "top5", "balanced_accuracy", "miou", "pixel_accuracy", "psnr"), True),
    **dict.fromkeys(("map", "ap50", "ap75", "rank1", "rank5", "rank10"), True),
    **dict.fromkeys(("mask_map", "mask_ap50", "mask_ap75"), True),
    **dict.fromkeys(("keypoint_map", "keypoint_ap50", "keypoint_ap75", "pck"), True),
    **dict.fromkeys(("f1", "micro_f1", "r2"), True),
    **dict.fromkeys(("loss", "mae", "rmse", "mse", "kl", "forgetting"), False),
}
