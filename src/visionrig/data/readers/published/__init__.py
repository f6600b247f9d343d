"""Well-known sets, in the layouts that their publishers gave them."""
