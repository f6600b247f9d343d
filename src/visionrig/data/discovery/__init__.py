"""What is in a download, and the overrides that say so. `search.py` is the way in."""
