from pathlib import Path

from benchmarks.programs import scoring

MODEL = Path(__file__).parents[1] / "inference/format_1/clicks"


def test_the_bare_forward_pass_runs_on_an_exported_model(monkeypatch):
    """Only the whole benchmark uses it, so a change to the scorer would go unnoticed."""
    monkeypatch.setattr(scoring, "_FORWARD_ROWS", 4096)
    monkeypatch.setattr(scoring, "keep_freed_memory", lambda: None)
    assert scoring._forward(str(MODEL), "", "cpu")["rate"] > 0
