import pytest
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM, DLRM_DCN, DLRM_Projection

from hpcrec.models.config import DlrmConfig
from hpcrec.models.dlrm.model import Dlrm
from hpcrec.models.dlrm.torchrec_names import from_torchrec, to_torchrec

INTERACTIONS = ["dot", "dcn", "projection"]


def small(interaction):
    return DlrmConfig(5, (6, 5), (7, 1), interaction, None, 2, 3, (4, 10), (15,))


def torchrec_model(tables, numeric, config):
    layers = list(config.dense_arch_layer_sizes), list(config.over_arch_layer_sizes)
    model, more = {
        "dot": (DLRM, ()),
        "dcn": (DLRM_DCN, (config.dcn_num_layers, config.dcn_low_rank_dim)),
        "projection": (DLRM_Projection, map(list, config.branches)),
    }[config.interaction_kind]
    return model(tables, numeric, *layers, *more)


@pytest.mark.filterwarnings("ignore:Initializing zero-element tensors")
@pytest.mark.parametrize(
    ("numeric", "features", "config"),
    [
        (13, 26, DlrmConfig()),
        (13, 1, DlrmConfig(5, (5,), (7, 1))),
        (13, 18, DlrmConfig(19, (3, 19), (9, 1))),
        *((*counts, small(kind)) for kind in INTERACTIONS for counts in ((2, 4), (0, 1), (0, 3))),
    ],
)
def test_outputs_and_gradients_equal_torchrec(numeric, features, config):
    torch.manual_seed(0)
    names, batch = [f"f{i}" for i in range(features)], 33
    tables = EmbeddingBagCollection(
        [EmbeddingBagConfig(9, config.embedding_dim, name, feature_names=[name]) for name in names]
    )
    theirs, ours = torchrec_model(tables, numeric, config), Dlrm(numeric, features, config)
    for name, parameter in theirs.named_parameters():
        if "bias" in name:  # Some start at zero, which would hide them.
            parameter.data.uniform_(-0.05, 0.1)
    ours.load_state_dict(from_torchrec(theirs.state_dict(), config))
    their_dense = {k: v for k, v in theirs.named_parameters() if not k.startswith("sparse_arch")}
    our_dense = to_torchrec(dict(ours.named_parameters()), config)
    assert our_dense.keys() == their_dense.keys()
    assert config.floats(numeric, features)[0] == sum(p.numel() for p in their_dense.values())
    their_rows = [tables.embedding_bags[name].weight for name in names]
    our_rows = [rows.detach().clone().requires_grad_() for rows in their_rows]

    dense, ids = torch.randn(batch, numeric), torch.randint(9, (features, batch))
    lengths = torch.ones(ids.numel(), dtype=torch.int32)
    expected = theirs(dense, KeyedJaggedTensor.from_lengths_sync(names, ids.flatten(), lengths))
    logits = ours(dense, torch.stack([rows[i] for rows, i in zip(our_rows, ids, strict=True)], 1))
    torch.testing.assert_close(logits, expected.squeeze(1))

    upstream = torch.randn(batch)
    logits.backward(upstream)
    expected.squeeze(1).backward(upstream)
    pairs = [(our_dense[name], their) for name, their in their_dense.items()]
    for own, their in [*pairs, *zip(our_rows, their_rows, strict=True)]:
        torch.testing.assert_close(own.grad, their.grad)


@pytest.mark.parametrize("interaction", INTERACTIONS)
@pytest.mark.parametrize(("numeric", "features"), [(13, 26), (0, 2), (2, 0)])
def test_an_empty_share_gives_zero_gradients(interaction, numeric, features):
    model = Dlrm(numeric, features, small(interaction))
    embedded = torch.empty(0, features, 5, requires_grad=True)
    model(torch.empty(0, numeric), embedded).sum().backward()
    assert not any(parameter.grad.any() for parameter in model.parameters())
    assert embedded.grad.shape == embedded.shape


@pytest.mark.parametrize("interaction", INTERACTIONS)
@pytest.mark.parametrize(("numeric", "features"), [(0, 1), (1, 0)])
def test_one_feature_of_either_kind_is_enough_to_learn(interaction, numeric, features):
    torch.manual_seed(0)
    config = DlrmConfig(8, (8,), (16, 1), interaction, None, 1, 2, (16,), (16,))
    model, labels = Dlrm(numeric, features, config), torch.tensor([0.0, 1.0])
    rows = (0.1 * torch.randn(2, features, 8)).requires_grad_()
    optimizer = torch.optim.Adam([rows, *model.parameters()], 0.02)
    for _ in range(60):
        logits = model(labels[:, None].expand(2, numeric), rows)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.05


@pytest.mark.parametrize("interaction", INTERACTIONS)
@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
def test_autocast_gives_float32_gradients(low, interaction):
    torch.manual_seed(0)
    model = Dlrm(13, 3, small(interaction))
    dense, embedded = torch.randn(4, 13), torch.randn(4, 3, 5, requires_grad=True)
    leaves = [embedded, *model.parameters()]
    expected = torch.autograd.grad(model(dense, embedded).sum(), leaves)
    with torch.autocast("cpu", low):
        logits = model(dense, embedded)
    assert logits.dtype == low
    gradients = torch.autograd.grad(logits.sum(), leaves)
    torch.testing.assert_close(gradients, expected, rtol=0.05, atol=0.05)
