"""The built-in models. Each is a class like a user's, and one line here.

Nothing heavy is imported, since the flags derive from this.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hpcrec.errors import InputError
from hpcrec.models.config import DlrmConfig, ModelConfig
from hpcrec.models.ranking import config as ranking
from hpcrec.models.sessions.config import HstuConfig, SasrecConfig, XlnetConfig
from hpcrec.options import from_json

# Of a run's identity and of model.json. A task's default model has none of them.
NAME, ARGUMENTS, CODE = "model", "model_args", "model_code"


@dataclass(frozen=True)
class ModelSpec:
    """A class that is built as `Class(features, **model_args)`."""

    task: str
    target: str  # module:Class
    # With a subclass, the class also gets it as `config`. Its fields become flags, and part of a
    # run's identity and of model.json.
    config: type[ModelConfig] = ModelConfig


MODELS = {
    "dlrm": ModelSpec("click", "hpcrec.models.dlrm.model:DlrmModel", DlrmConfig),
    "deepfm": ModelSpec("click", "hpcrec.models.ranking.deepfm:DeepFm", ranking.DeepFmConfig),
    "dcnv2": ModelSpec("click", "hpcrec.models.ranking.dcnv2:DcnV2", ranking.DcnConfig),
    "finalmlp": ModelSpec(
        "click", "hpcrec.models.ranking.finalmlp:FinalMlp", ranking.FinalMlpConfig
    ),
    "din": ModelSpec("click", "hpcrec.models.ranking.din:Din", ranking.DinConfig),
    "mmoe": ModelSpec("click", "hpcrec.models.ranking.mmoe:Mmoe", ranking.MmoeConfig),
    "xlnet": ModelSpec("next-item", "hpcrec.models.sessions.xlnet:XLNet", XlnetConfig),
    "sasrec": ModelSpec("next-item", "hpcrec.models.sessions.sasrec:SASRec", SasrecConfig),
    "hstu": ModelSpec("next-item", "hpcrec.models.sessions.hstu:HSTU", HstuConfig),
}


def default_model(task: str) -> str:
    """The first of the task's. Stored runs and models rely on it, so add others after it."""
    return next(name for name, spec in MODELS.items() if spec.task == task)


def config_class(model: str) -> type[ModelConfig]:
    if model in MODELS:
        return MODELS[model].config
    place, _, name = model.rpartition(":")
    if not (place and name.isidentifier()):
        raise InputError(
            f"there is no model {model}. Give --model FILE.py:CLASS, MODULE:CLASS, or one of "
            f"{', '.join(MODELS)}."
        )
    return ModelConfig


def stored_config(stored: Mapping[str, Any], task: str) -> ModelConfig:
    """From an identity or model.json. Of a user's class it has only the name, and finds no code."""
    name = stored.get(NAME) or default_model(task)
    if CODE not in stored and name not in MODELS:
        raise InputError(f"this hpcrec has no model {name}. Upgrade hpcrec.")
    kind = ModelConfig if CODE in stored else MODELS[name].config
    return from_json(kind, {**stored, NAME: stored.get(NAME), ARGUMENTS: None})


def stored_settings(identity: Mapping[str, Any], task: str) -> dict[str, Any]:
    """The part of an identity that describes the model."""
    chosen = {key: identity[key] for key in (NAME, ARGUMENTS, CODE) if key in identity}
    return stored_config(identity, task).settings() | chosen
