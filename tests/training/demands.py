"""The settings and the demand of a job on a Criteo-shaped dataset that has no files."""

from types import SimpleNamespace

import numpy as np

from hpcrec.cli.parser import parse, train_config
from hpcrec.schema import CRITEO_CATEGORICAL, CRITEO_DENSE, Schema
from hpcrec.tasks.click.demand import click_demand
from hpcrec.tasks.click.feature_tables import FeatureTables


def job(flags, table_sizes, ranks=1, samples=10**12):
    config = train_config(parse(["train", *flags.split()]))
    schema = Schema(CRITEO_DENSE, CRITEO_CATEGORICAL, table_sizes)
    splits = {"train": SimpleNamespace(group_rows=np.array([samples]))}
    features = FeatureTables(schema, config.model.embedding_dim, config.tables)
    dataset = SimpleNamespace(schema=schema, splits=splits)
    return config, click_demand(config, dataset, features, ranks)
