"""Times single requests to a model in Python and to its ONNX file, in turns, on one thread."""

import json
import sys
import time

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.csv
import torch

import hpcrec
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, LABEL

REQUESTS = {1: 500, 500: 300}  # By the rows in each.
_WARM_UP = 10


def main(model: str, served: str, log: str) -> dict[str, dict[str, list[float]]]:
    """Each side gets other rows in each request, already in its own form."""
    types = dict.fromkeys(CRITEO_DENSE, pa.float32()) | dict.fromkeys(
        CRITEO_CATEGORICAL, pa.string()
    )
    rows = pyarrow.csv.read_csv(
        log,
        pyarrow.csv.ReadOptions(column_names=[LABEL, *types]),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=[*types]),
    ).combine_chunks()
    torch.set_num_threads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    ours, session = hpcrec.load(model), onnxruntime.InferenceSession(served, options)
    sides = {
        "hpcrec": lambda table, feed: ours.predict(table)["probability"].to_numpy(),
        "onnxruntime": lambda table, feed: session.run(None, feed)[0],
    }
    figures = {}
    for size, count in REQUESTS.items():
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        for request in range(_WARM_UP + count):
            table = rows.slice(request * size % (len(rows) - size), size)
            feed, scores = {name: table[name].to_numpy() for name in types}, []
            for name in [*sides][:: -1 if request % 2 else 1]:
                started = time.perf_counter()
                scores.append(sides[name](table, feed))
                seconds[name].append(time.perf_counter() - started)
            np.testing.assert_allclose(*scores, atol=1e-5)
        figures[str(size)] = {
            name: (1000 * np.percentile(own[_WARM_UP:], [50, 99])).tolist()
            for name, own in seconds.items()
        }
    return figures


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
