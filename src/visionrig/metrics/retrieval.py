"""Ranking a gallery for each query, and scoring the rankings as Market-1501's protocol does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from visionrig.errors import UserError

RANKS = (1, 5, 10)
_PAIRS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Retrieval:
    """Where no image is marked as a query, each one is a query against all the others."""

    embeddings: np.ndarray  # [N, D], of length 1
    identities: np.ndarray
    cameras: np.ndarray
    is_query: np.ndarray

    @property
    def queries(self) -> np.ndarray:
        return np.flatnonzero(self.is_query) if self.is_query.any() else np.arange(len(self.is_query))

    def rankings(self, queries: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Each query with the gallery, nearest first, less its own identity as its own camera saw it."""
        gallery = np.flatnonzero(~self.is_query)
        known = self.embeddings[gallery].astype(np.float64)
        step = max(1, _PAIRS_AT_ONCE // len(self.is_query))
        for start in range(0, len(queries), step):
            some = queries[start : start + step]
            for query, likeness in zip(some, self.embeddings[some] @ known.T, strict=True):
                order = gallery[np.argsort(-likeness, kind="stable")]
                same = self.identities[order] == self.identities[query]
                yield query, order[~same | (self.cameras[order] != self.cameras[query])]

    def by_query(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The queries that have a match in another camera, and each metric for each of them."""
        queries, firsts, precisions = [], [], []
        for query, order in self.rankings(self.queries):
            places = np.flatnonzero(self.identities[order] == self.identities[query]) + 1
            if len(places):
                queries.append(query)
                firsts.append(places[0])
                precisions.append(np.mean(np.arange(1, len(places) + 1) / places))
        if not firsts:
            raise UserError("No scored image has a match from another camera, so nothing can be retrieved.")
        ranks = {f"rank{rank}": np.array(firsts) <= rank for rank in RANKS}
        return np.array(queries), {"map": np.array(precisions), **ranks}

    def metrics(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self.by_query()[1].items()}
