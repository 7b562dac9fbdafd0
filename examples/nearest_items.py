"""Finds each session's best items with a FAISS index, instead of scoring the whole catalogue.

    hpcrec vectors model --table item_id --out items.parquet
    hpcrec predict model clicks.dat --vectors --out sessions.parquet
    python examples/nearest_items.py items.parquet sessions.parquet --index Flat

It needs faiss-cpu and pyarrow, and not hpcrec.
"""

import argparse

import faiss
import numpy as np
import pyarrow.parquet as pq


def matrix(column):
    """A column of vectors as a [rows, width] array."""
    return np.stack(column.to_numpy(zero_copy_only=False))


def nearest_items(items_path, sessions_path, top_k=20, kind="Flat"):
    """Yields each session's id, its items and their scores, best first."""
    items, sessions = pq.read_table(items_path), pq.read_table(sessions_path).drop_null()
    vectors, values = matrix(items["vector"]), items["value"].to_pylist()
    index = faiss.index_factory(vectors.shape[1], kind, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    scores, rows = index.search(matrix(sessions["vector"]), top_k)
    for session, best, own in zip(sessions["session_id"].to_pylist(), rows, scores, strict=True):
        found = best >= 0  # An index may find fewer than were asked for.
        yield session, [values[row] for row in best[found]], own[found]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("items", help="the --out of `hpcrec vectors`")
    parser.add_argument("sessions", help="the --out of `hpcrec predict --vectors`")
    parser.add_argument("--top-k", type=int, default=20)
    parser.add_argument("--index", default="Flat", help="Flat is exact; HNSW32 is approximate")
    given = parser.parse_args()
    for session, best, _ in nearest_items(given.items, given.sessions, given.top_k, given.index):
        print(session, *best)
