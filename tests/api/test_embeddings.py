import copy
import re
import runpy
import sys
import threading

import pytest
import torch
from torch.testing import assert_close

import hpcrec
from hpcrec.embedding.cache.device_rows import DeviceRows
from tests.launch import ROOT, run

TABLES = {"user": hpcrec.Table(500, 6), "item": hpcrec.Table(80, 4)}


def ids(seed):
    random = torch.Generator().manual_seed(seed)
    item = torch.randint(80, (7, 3), generator=random, dtype=torch.int32)
    return {"item": item, "user": torch.randint(500, (7,), generator=random)}


class Plain(torch.nn.ModuleDict):
    def __init__(self, like, sparse=False):
        sizes = {name: (t.num_embeddings, t.embedding_dim) for name, t in TABLES.items()}
        super().__init__({n: torch.nn.Embedding(*size, sparse=sparse) for n, size in sizes.items()})
        self.load_state_dict(like.state_dict())

    def forward(self, ids):
        return {name: self[name](own) for name, own in ids.items()}


def loss_of(model, batch):
    return sum(rows.add_(1).square().sum() for rows in model(batch).values())


def train(model, optimizer, batches):
    for batch in batches:
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
    return model.state_dict()


def test_import_is_light_and_every_public_name_exists():
    script = "import sys, hpcrec; assert not {'torch', 'numpy', 'mpi4py'} & set(sys.modules)"
    run([sys.executable, "-c", script], cold=True)
    page = (ROOT / "docs/own_model.md").read_text()
    for name in set(hpcrec.__all__) - {"__version__"}:
        assert getattr(hpcrec, name).__doc__ and f"hpcrec.{name}" in page


def test_adam_moves_only_the_rows_that_a_step_used():
    ours = hpcrec.CachedEmbeddings(TABLES, cache_rows=10)
    plain, settings = Plain(ours, sparse=True), {"lr": 0.1, "betas": (0.8, 0.9), "eps": 1e-3}
    batches = [ids(0), ids(1), ids(2), ids(0)]
    assert_close(
        train(ours, torch.optim.Adam(ours.parameters(), **settings), batches),
        train(plain, torch.optim.SparseAdam(list(plain.parameters()), **settings), batches),
    )


def test_adam_follows_its_schedule_in_place_and_moves_on_a_gradient_of_zeros():
    ours = hpcrec.CachedEmbeddings(TABLES, cache_rows=10)
    plain, engines = Plain(ours, sparse=True), set()
    for model, kind in ((ours, torch.optim.Adam), (plain, torch.optim.SparseAdam)):
        optimizer = kind(list(model.parameters()))
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 6)  # It changes the betas.
        for factor in (1, 1, 0, 1):
            optimizer.zero_grad()
            (loss_of(model, ids(0)) * factor).backward()
            optimizer.step()
            schedule.step()
            engines.add(ours._tables.rows.engine)
    assert_close(ours.state_dict(), plain.state_dict())
    assert len(engines) == 1


def test_autograd_grad_leaves_the_rows_no_gradient():
    ours = hpcrec.CachedEmbeddings(TABLES)
    plain = Plain(ours)
    for model in (ours, plain):
        loss = loss_of(model, ids(0))
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert_close(ours.state_dict(), plain.state_dict())


def test_rows_stay_float32_on_their_device_whatever_torchs_defaults_are():
    results = []
    torch.set_default_dtype(torch.float64)
    try:
        for rows in (0, 600):
            torch.manual_seed(0)
            with torch.device("meta"):
                model = hpcrec.CachedEmbeddings(TABLES, cache_rows=rows)
            results.append(train(model, torch.optim.Adam(model.parameters()), map(ids, range(4))))
    finally:
        torch.set_default_dtype(torch.float32)
    assert_close(*results, atol=0, rtol=0)
    assert model(ids(0))["user"].dtype == torch.float64
    assert model.bfloat16()(ids(0))["user"].dtype == torch.bfloat16


def test_a_compiled_model_looks_rows_up():
    model = hpcrec.CachedEmbeddings(TABLES)
    assert_close(torch.compile(lambda: model(ids(0)), backend="eager")(), model(ids(0)))


def test_initializing_the_parameter_is_warned_of():
    model = hpcrec.CachedEmbeddings(TABLES)
    torch.nn.init.xavier_uniform_(*model.parameters())
    with pytest.warns(UserWarning, match="changes no row"):
        model(ids(0))


def test_the_default_cache_has_a_limit(monkeypatch):
    monkeypatch.setattr("hpcrec.api.tables._MOST_DEFAULT_SLOTS", 1 << 19)
    model = hpcrec.CachedEmbeddings({"hash": hpcrec.Table(2**40, 4)})
    assert model._tables.rows.engine.usage().slots == 1 << 19


def test_any_tables_and_shapes_can_be_looked_up():
    ours = hpcrec.CachedEmbeddings(TABLES)
    for batch in ({}, {"user": torch.tensor(3)}, {"item": torch.zeros(0, 2, dtype=torch.long)}):
        assert_close(ours(batch), Plain(ours)(batch))


@pytest.mark.parametrize("fused", [False, True])
def test_a_loss_scaler_unscales_rows_and_skips_their_overflow(fused):
    ours = hpcrec.CachedEmbeddings(TABLES)
    plain = Plain(ours)
    for model in (ours, plain):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, fused=fused)
        scaler = torch.amp.GradScaler("cpu")
        for seed, factor in enumerate([1, torch.inf, 1]):
            optimizer.zero_grad()
            scaler.scale(loss_of(model, ids(seed)) * factor).backward()
            scaler.step(optimizer)
            scaler.update()
    assert_close(ours.state_dict(), plain.state_dict())


def test_evaluation_changes_nothing_and_fills_no_cache():
    ours = hpcrec.CachedEmbeddings(TABLES, cache_rows=120)
    before = ours.state_dict()
    kept = [ours(ids(seed)) for seed in range(30)]
    torch.optim.SGD(ours.parameters(), lr=1).step()
    assert kept[0]["user"].requires_grad and ours._tables.rows.engine.usage().peak_rows <= 120
    assert not ours.requires_grad_(False)(ids(0))["user"].requires_grad
    assert_close(ours.state_dict(), before, atol=0, rtol=0)


def test_lookahead_loads_rows_on_another_thread_and_survives_any_loop(monkeypatch):
    ours, threads, pin = hpcrec.CachedEmbeddings(TABLES, cache_rows=300), [], DeviceRows.pin
    plain = Plain(ours)
    monkeypatch.setattr(
        DeviceRows, "pin", lambda *call: threads.append(threading.current_thread()) or pin(*call)
    )
    batches = [ids(seed) for seed in range(9)]
    ahead = ours.lookahead(batches, lambda batch: batch)
    train(ours, torch.optim.SGD(ours.parameters(), lr=0.1), ahead)
    on_main = threads.count(threading.main_thread())
    assert (on_main, len(threads)) == (2, 2 * 9)  # Each width's first batch.

    def wayward(over):
        for number, batch in enumerate(over([*batches[:5], {"user": torch.tensor([999])}])):
            if number == 1:
                yield from over(batches[6:])
            if number == 4:
                break
            yield from [batch] * (number % 3)

    train(
        ours, torch.optim.SGD(ours.parameters(), lr=0.1), wayward(lambda b: ours.lookahead(b, dict))
    )
    train(plain, torch.optim.SGD(plain.parameters(), lr=0.1), [*batches, *wayward(iter)])
    assert_close(ours.state_dict(), plain.state_dict())
    ours({})
    assert not ours._lookahead._started


def test_a_checkpoint_holds_several_modules_and_any_nested_state(tmp_path):
    def make():
        tables = [hpcrec.CachedEmbeddings(TABLES) for _ in range(2)]
        return torch.nn.ModuleList([*tables, torch.nn.BatchNorm1d(2)])

    model, fresh = make(), make()
    train(model[0], torch.optim.Adagrad(model[0].parameters()), [ids(0)])
    train(model[1], torch.optim.AdamW(model[1].parameters()), [ids(1)])
    extra = {
        3: (torch.rand(2, 3).T.bfloat16(), [None, 1.5, torch.ones(0)]),
        "on": torch.tensor(True),
    }
    hpcrec.save_checkpoint(tmp_path, model, extra)
    assert repr(hpcrec.load_checkpoint(str(tmp_path), fresh)) == repr(extra)
    assert_close(fresh.state_dict(), model.state_dict(), atol=0, rtol=0)

    other = hpcrec.CachedEmbeddings({"user": hpcrec.Table(501, 6)})
    for call in (hpcrec.load_checkpoint, hpcrec.save_checkpoint):
        with pytest.raises(hpcrec.InputError, match=r"'0.user' of 500 x 6.*'user' of 501 x 6"):
            call(tmp_path, other)
    with pytest.raises(FileNotFoundError):
        hpcrec.load_checkpoint(tmp_path / "absent", model)
    with pytest.raises(hpcrec.InputError, match="type set cannot be saved"):
        hpcrec.save_checkpoint(tmp_path, model, {1})
    (saved,) = (tmp_path / "checkpoints").iterdir()
    for folder in (saved, saved.parent):
        with pytest.raises(hpcrec.InputError, match="too deep"):
            hpcrec.load_checkpoint(folder, model)
    (saved / "tensors.bin").write_bytes(b"")
    with pytest.raises(hpcrec.InputError, match="start again in another folder"):
        hpcrec.load_checkpoint(tmp_path, model)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda m: m({"users": torch.tensor([1])}), "no table 'users'"),
        (lambda m: m({"item": torch.tensor([80])}), "'item' has the id 80"),
        (lambda m: m({"item": [1]}), "must be a tensor"),
        (lambda m: m(torch.tensor([1])), "ids by table"),
        (lambda m: torch.optim.RMSprop(m.parameters()).step(), "RMSprop cannot"),
        (lambda m: torch.optim.SGD(m.parameters(), momentum=0.9).step(), "with momentum=0.0"),
        (lambda m: torch.optim.Adam(m.parameters(), weight_decay=1).step(), "weight_decay=0"),
        (lambda m: torch.optim.SparseAdam(list(m.parameters())).step(), "SparseAdam cannot"),
        (lambda m: hpcrec.sum_gradients(m.parameters()), "not a generator"),
        (lambda m: hpcrec.save_checkpoint(m, "folder"), "nn.Module itself"),
        (lambda _: hpcrec.sum_over_ranks(1.5), "takes a tensor"),
        (lambda _: hpcrec.Table(4, 4, init_range=0.1), r"takes \(low, high\)"),
        (lambda _: hpcrec.CachedEmbeddings(TABLES, cache_rows="9"), "cache_rows takes"),
        (lambda _: hpcrec.CachedEmbeddings(TABLES, store_dir=__file__), "in store_dir"),
        (lambda _: hpcrec.Table(0, 4), "num_embeddings"),
        (lambda _: hpcrec.Table(4, 4, init_range=(1, 0)), "between 1.0 and 0.0"),
        (lambda _: hpcrec.CachedEmbeddings(TABLES, cache_ratio=2), "cache_ratio takes"),
        (lambda _: hpcrec.CachedEmbeddings(TABLES, cache_ratio=1, cache_rows=1), "only one"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(hpcrec.InputError, match=message):
        mistake(hpcrec.CachedEmbeddings(TABLES))


def test_copying_is_refused():
    with pytest.raises(TypeError, match="state_dict"):
        copy.deepcopy(hpcrec.CachedEmbeddings(TABLES))


def test_the_example_learns_on_two_ranks_and_goes_on_alone(tmp_path, monkeypatch, capsys):
    example = [str(ROOT / "examples/two_towers.py"), "--out", str(tmp_path), "--epochs"]
    output = run([sys.executable, *example, 4], ranks=2).stdout
    monkeypatch.setattr(sys, "argv", [*example, "5"])
    runpy.run_path(example[0], run_name="__main__")
    scores = re.findall(r"epoch (\d): accuracy (\S+)", output + capsys.readouterr().out)
    assert [epoch for epoch, _ in scores] == list("12345")
    assert float(scores[3][1]) > 0.85 and float(scores[4][1]) > 0.85
