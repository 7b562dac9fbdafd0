"""Prints the click probability of each row of a CSV file. It needs only onnxruntime and numpy.

    python examples/score_onnx.py served/model.onnx rows.csv

The model's inputs must be single values, as text or numbers. The file's header names them.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import onnxruntime


def column_for(model_input, rows):
    cells = [row[model_input.name] for row in rows]
    if model_input.type == "tensor(string)":
        return np.array(cells, object)  # Empty is missing.
    return np.array([cell or "nan" for cell in cells], np.float32)


def main(model, path):
    session = onnxruntime.InferenceSession(model)
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    feed = {one.name: column_for(one, rows) for one in session.get_inputs()}
    (probabilities,) = session.run(["probability"], feed)
    print("probability", *probabilities, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
