"""What training on sessions asks of the ranks' memory."""

import math
import socket

import numpy as np

from hpcrec.comm.world import World
from hpcrec.embedding.table import Table
from hpcrec.errors import InputError
from hpcrec.models.factory import ModelFactory
from hpcrec.models.sessions.config import AttentionConfig, SessionConfig
from hpcrec.models.sessions.inputs import SequenceFeatures
from hpcrec.models.sessions.model import Shape
from hpcrec.models.sessions.ranking import MOST_PAIRS
from hpcrec.models.sessions.successors import RULES
from hpcrec.runtime.host_memory import available_bytes
from hpcrec.training.config import TrainConfig
from hpcrec.training.memory.footprint import Demand, place_tables

_PER_ATTENDED_PAIR, _ASSUMED_HEADS = 12, 32  # Floats in a head, and heads in all layers.
_SESSION_SLOTS = 1 << 18
_SESSION_SCORES = 1 << 24  # Softmax works on so many at a time.
_SUCCESSOR_COPIES = 2  # The model's, and one while it is scored or saved.
_TABLE_COPIES = 7  # Weights, two moments, the summed gradient, and those of a backward pass.
_DROPOUT_COPIES = 3  # Of the candidates: the factors, the rows that are left, and their gradient.


def session_demand(config: TrainConfig, shape: Shape, tables: list[Table], ranks: int) -> Demand:
    """Errs on the large side: all sessions count as long, and evaluation names every item."""
    model, dimension, features = config.sessions, shape.embedding_dim, len(tables)
    width, span, is_full = model.model_width, model.max_session_length, model.softmax == "full"
    weights, in_encoder = _encoder_floats(config)
    weights += dimension * (width * (features + 1) + is_full * shape.table_sizes[0])
    training = math.ceil(config.step_batch(ranks) / ranks)
    scored = config.days.per_device_eval_batch_size
    events = span * max(training, scored)
    candidates = shape.table_sizes[0] if is_full else model.drawn_negatives
    encoded = max(span * training, min(span * scored, MOST_PAIRS // span + span))
    activations = encoded * in_encoder + events * 3 * features * dimension
    activations += 3 * (candidates * dimension + min(events * candidates, _SESSION_SCORES))
    activations += bool(model.item_dropout) * _DROPOUT_COPIES * candidates * dimension
    counted = (2 * RULES[model.successor_rule].kept + 1) * shape.table_sizes[0]
    activations += bool(model.successor_boost) * _SUCCESSOR_COPIES * counted
    return Demand(
        place_tables(config, tables, ranks),
        weights,
        activations,
        step_keys=events * features + (not is_full) * model.drawn_negatives,
        reading=0,
        ids=np.array([table.rows for table in tables]),
        default_slots=_SESSION_SLOTS,
    )


def _encoder_floats(config: TrainConfig) -> tuple[int, int]:
    """In all weights, and in one event's activations and their gradients."""
    encoder, model = config.model, config.sessions
    width, span = model.model_width, model.max_session_length
    if isinstance(encoder, AttentionConfig):
        in_layer = encoder.token_floats * width + encoder.pair_floats * encoder.heads * span
        return encoder.layers * encoder.weight_floats * width**2, encoder.layers * in_layer
    features = SequenceFeatures(width=width, max_length=span, causal=model.objective == "causal")
    # That tries sessions of two events, which hide what attention takes in long ones.
    weights, of_two = ModelFactory(encoder).floats(features)
    return weights, of_two // 2 + _PER_ATTENDED_PAIR * _ASSUMED_HEADS * span


def check_item_table(shape: Shape, config: SessionConfig, world: World) -> None:
    """Collective."""
    host, items, refusal = socket.gethostname(), shape.table_sizes[0], None
    copies = _TABLE_COPIES + bool(config.item_dropout) * _DROPOUT_COPIES
    needed = world.allgather(host).count(host) * copies * 4 * items * shape.embedding_dim
    if config.softmax == "full" and needed > (memory := available_bytes()):
        refusal = (
            f"full softmax keeps all {items:,} items on every rank. That needs {needed / 1e9:,.1f} "
            f"GB on {host}, which has {memory / 1e9:,.1f} GB for this job. Give --softmax sampled."
        )
    if refusal := world.first_problem(refusal):
        raise InputError(refusal)
