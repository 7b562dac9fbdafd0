import numpy as np
import pytest
import torch
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, PoolingType

from hpcrec.embedding.config import TableConfig
from hpcrec.models.layers.fusion import using_triton
from hpcrec.schema import Schema
from hpcrec.tasks.click.feature_tables import FeatureTables
from hpcrec.tasks.click.feature_vectors import FeatureVectors

NAMES, SIZES = ("a", "b", "c"), (9, 1001, 70)
BAGS = Schema((), NAMES, SIZES, (3, 4, 1))


@pytest.fixture(autouse=True, params=["numba", "triton"])
def kernels(request):
    torch.manual_seed(0)
    with using_triton(request.param == "triton"):
        yield


def random_ids(schema, samples):
    random = np.random.default_rng(0)
    ids = random.integers(
        np.array(SIZES)[list(schema.id_tables)], size=(samples, len(schema.id_tables))
    )
    for columns, size in zip(schema.id_columns, schema.bag_sizes, strict=False):
        ids[:, columns][np.arange(size) >= random.integers(size + 1, size=(samples, 1))] = -1
    return ids.astype(np.int32)


def looked_up(weights, keys, width):
    """Padded with sevens, which must not matter."""
    pad = torch.nn.functional.pad
    every = torch.cat([pad(table, (0, width - table.shape[1]), value=7) for table in weights])
    tables, ids, sizes = keys >> 40, keys % (1 << 40), np.array([len(w) for w in weights])
    assert ((keys >= 0) & (ids < sizes[tables])).all()
    return every[(np.cumsum(sizes) - sizes)[tables] + ids]


def assert_same_with_gradients(own, expected, weights):
    torch.testing.assert_close(own, expected)
    direction = torch.randn_like(own)
    torch.testing.assert_close(
        *(torch.autograd.grad(v, weights, direction) for v in (own, expected))
    )


@pytest.mark.parametrize("pooling", ["sum", "mean"])
def test_pooling_equals_torchrecs(pooling):
    kind = PoolingType[pooling.upper()]
    reference = EmbeddingBagCollection(
        [
            EmbeddingBagConfig(size, 8, name, feature_names=[name], pooling=kind)
            for name, size in zip(NAMES, SIZES, strict=True)
        ]
    )
    ids, tables = random_ids(BAGS, 40), FeatureTables(BAGS, 8, TableConfig(pooling=pooling))
    bags = [torch.tensor(ids[:, columns]) for columns in BAGS.id_columns]
    lengths = torch.cat([(bag >= 0).sum(1) for bag in bags])
    jagged = KeyedJaggedTensor(
        list(NAMES), torch.cat([b[b >= 0].long() for b in bags]), lengths=lengths
    )
    assert (lengths == 0).any()
    assert len(tables.keys(ids)) == lengths.sum()
    weights = list(reference.parameters())
    own = FeatureVectors(tables)(ids, looked_up(weights, tables.keys(ids), 8))
    assert_same_with_gradients(own, reference(jagged).values().view(40, 3, 8), weights)


@pytest.mark.parametrize("schema", [BAGS, Schema((), NAMES, SIZES)])
@pytest.mark.parametrize("operation", ["mult", "add"])
def test_split_and_narrowed_tables_follow_their_definitions(schema, operation):
    config = TableConfig(
        qr_threshold=9, qr_collisions=3, qr_operation=operation, mixed_dim_threshold=9
    )
    tables, ids = FeatureTables(schema, 32, config), random_ids(schema, 12)
    shapes = [(table.rows, table.width) for table in tables.tables]
    assert shapes == [(9, 32), (334, 8), (24, 16), (3, 8), (3, 16)]
    weights, vectors = [torch.randn(s, requires_grad=True) for s in shapes], FeatureVectors(tables)

    def vector(feature, value):
        if feature == 0:
            return weights[0][value]
        q, r = weights[feature][value // 3], weights[feature + 2][value % 3]
        return vectors.projections[str(feature)].weight @ (q * r if operation == "mult" else q + r)

    expected = [
        sum((vector(feature, value) for value in sample[columns] if value >= 0), torch.zeros(32))
        for sample in ids
        for feature, columns in enumerate(schema.id_columns)
    ]
    own = vectors(ids, looked_up(weights, tables.keys(ids), 32))
    everything = [*weights, *vectors.parameters()]
    assert_same_with_gradients(own, torch.stack(expected).view(12, 3, 32), everything)
    # Gradient accumulation cuts a step's rows by sample.
    assert np.array_equal(tables.keys(ids), [*tables.keys(ids[:5]), *tables.keys(ids[5:])])
    assert vectors(ids[:0], torch.empty(0, 32)).shape == (0, 3, 32)


def test_there_may_be_no_features():
    tables, ids = (
        FeatureTables(Schema(("x",), (), ()), 4, TableConfig()),
        np.empty((5, 0), np.int32),
    )
    assert len(tables.keys(ids)) == 0
    assert FeatureVectors(tables)(ids, torch.empty(0, 4)).shape == (5, 0, 4)
