import numpy as np
import pytest
import torch

from tests.launch import losses, probabilities, summary, train_many


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_gpu_agrees_with_the_cpu(prepared, tmp_path, ranks):
    common = "--learning-rate 0.3 --global-batch-size 64 --save-predictions"
    flags = {
        "cpu": f"{common} --device cpu",
        "cached": f"{common} --device cuda --cache-rows 1500 --pin-memory",
        "uncached": f"{common} --device cuda --no-cache",
    }
    gpu = {"CUDA_VISIBLE_DEVICES": "0", "HPCREC_SHARE_GPUS": "1"}
    runs = train_many(ranks, prepared, tmp_path, flags, **gpu)
    for name in ("cached", "uncached"):
        assert summary(runs[name])["device"] == "cuda"
        np.testing.assert_allclose(losses(runs[name]), losses(runs["cpu"]), atol=1e-4)
        np.testing.assert_allclose(probabilities(runs[name]), probabilities(runs["cpu"]), atol=1e-3)
