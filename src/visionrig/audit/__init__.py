"""Finding wrong labels, near-duplicates and outliers among a set's images."""
