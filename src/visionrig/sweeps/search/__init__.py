"""A search with Optuna. Only `asha.py`, which runs inside the jobs, works without that library."""
