"""What a timm model's name says of it, for the code that must not wait for timm."""

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"


def is_plain_vit(name: object) -> bool:
    """Whether it keeps one grid of patches throughout, whose positions timm can resample to any size."""
    return str(name).startswith(("deit", "eva", "vit_", "test_vit")) and "relpos" not in str(name)
