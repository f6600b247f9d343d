"""A run's folder over time: its start, changes to its code or data, its failure, and its later use."""
