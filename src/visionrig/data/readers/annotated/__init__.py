"""A user's own images with masks, boxes or points."""
