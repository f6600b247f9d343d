"""A user's own images with labels, tags or numbers: in folders, tables, shards, arrays or a dataset."""
