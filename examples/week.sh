#!/usr/bin/env bash
# A week in production: each day extends the dataset and trains on, and the best model is served
# from an environment that has only onnxruntime and numpy.
#
#   examples/week.sh FOLDER [DAYS] [ROWS_A_DAY]
#
# The logs are made up. It needs `pip install onnx onnxruntime onnxscript` beside hpcrec.
set -euo pipefail
folder=${1:?Name a new folder to work in}
days=${2:-7}
rows=${3:-100000}
examples=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
mkdir -- "$folder"
cd -- "$folder"

# `train --init-from` scores the old model and the new one on the same rows.
is_better() {
    python3 -c 'import json, sys
sys.exit(not json.load(open(sys.argv[1]))["init_from"]["new_is_better"])' "$1/summary.json"
}

for day in $(seq "$days"); do
    echo "--- Day $day"
    hpcrec synth avazu "log_$day.csv" --rows "$rows" --seed "$day"
    if [[ $day == 1 ]]; then
        hpcrec prepare avazu log_1.csv --out data_1
        hpcrec train --dataset-dir data_1 --out run_1 --global-batch-size 256 \
            --optimizer adagrad --learning-rate 0.02 \
            --embedding-dim 16 --dense-arch-layer-sizes 64,16 --over-arch-layer-sizes 64,1
        best=run_1
        continue
    fi
    hpcrec prepare "log_$day.csv" --extend "data_$((day - 1))" --out "data_$day"
    hpcrec train --init-from "$best" --dataset-dir "data_$day" --out "run_$day"
    if is_better "run_$day"; then
        best=run_$day
    fi
done

echo "--- Serving $best"
ln -s "$best" best_run
rm -r data_* # As scratch space gets purged. A run keeps what `export` needs.
hpcrec export best_run --format onnx --out served
hpcrec synth avazu requests.csv --rows 1000 --seed 0

python3 -m venv --without-pip server
python3 -m pip --python server/bin/python install --quiet onnxruntime numpy
server/bin/python -I "$examples/score_onnx.py" served/model.onnx requests.csv >scores.csv
echo "Scored $(($(wc -l <scores.csv) - 1)) rows into $PWD/scores.csv, without hpcrec or torch."
