"""From the settings of a model to the module: one way for built-in classes and for users'."""

import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks

from hpcrec.errors import InputError
from hpcrec.models.arguments import Constructor, as_pairs
from hpcrec.models.code import FOLDER, ModelCode, users_errors
from hpcrec.models.config import ModelConfig
from hpcrec.models.contracts import CONTRACTS, CheckedModel
from hpcrec.models.registry import ARGUMENTS, CODE, MODELS, NAME, stored_config

UsersClass = str | type[nn.Module]  # What --model takes, or the class itself.


class ModelFactory:
    """A model's class with all of its arguments."""

    def __init__(
        self, config: ModelConfig, users_class: Any = None, values: dict[str, Any] | None = None
    ) -> None:
        """Runs a user's file. The last two arguments replace what the config names."""
        self.config, code = config, config.code
        self.is_users = bool(users_class or code)
        self.name = code.class_name if code else config.name
        self._class = users_class or (
            code.loaded if code else pkgutil.resolve_name(MODELS[config.name].target)
        )
        if not (isinstance(self._class, type) and issubclass(self._class, nn.Module)):
            raise InputError(f"{self.name} must be a subclass of torch.nn.Module.")
        self._supplied = {} if type(config) is ModelConfig else {"config": config}
        self._constructor = Constructor(self._class, self.name, self._supplied)
        given = as_pairs(config.model_args or ())
        self._values = self._constructor.values(given) if values is None else values

    @staticmethod
    def of_export(
        settings: Mapping[str, Any],
        task: str,
        given: UsersClass | None,
        warn: Callable[[str], None],
    ) -> "ModelFactory":
        """Runs only the code that is `given`, never any that the settings name."""
        config, values = stored_config(settings, task), dict(settings.get(ARGUMENTS, {}))
        if config.is_users:  # Only a forged model.json names a file or a module.
            raise ValueError(config.name)
        if CODE not in settings:
            if given not in (None, config.name):
                raise InputError(f"this model is the built-in {config.name}. Leave --model out.")
            return ModelFactory(config, None, values)
        if given is None or (isinstance(given, str) and ":" not in given):
            raise InputError(
                f"this model needs its class, and opening it runs no code from its folder. Give "
                f"--model FILE.py:{config.name}, or model= in Python. If it was trained from a "
                f"file, a copy is in its folder `{FOLDER}`: read that before you use it."
            )
        code = ModelCode(given) if isinstance(given, str) else None
        if code and code.digest != settings[CODE]:
            warn(f"{given} is not the code that the model was trained with.")
        return ModelFactory(config, code.loaded if code else given, values)

    def settings(self) -> dict[str, Any]:
        """What decides the model, for a run's identity."""
        settings = self.config.settings()
        if self.config.model:
            settings |= {NAME: self.name, ARGUMENTS: self._values}
        return settings | ({CODE: self.config.code.digest} if self.config.code else {})

    def for_scoring(self) -> dict[str, Any]:
        """The part that scoring and --init-from need to be the same, beside the tensors' shapes."""
        free = (CODE, *self.config.training_only, *[ARGUMENTS] * self.is_users)
        return {name: value for name, value in self.settings().items() if name not in free}

    def describe(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self._values.items())
        return self.config.describe() or f"{self.name}({arguments})"

    def build(self, features: Any, target: torch.device) -> nn.Module:
        """A user's class comes inside a module that checks it."""
        wanted, contract = self._constructor.features_type, CONTRACTS[type(features)]
        if wanted in CONTRACTS and wanted is not type(features):
            raise InputError(
                f"{self.name} takes hpcrec.{wanted.__name__}, which are for "
                f"{CONTRACTS[wanted].data}, and this dataset has {contract.data}. Give another "
                "--model or --dataset-dir."
            )
        keywords = self._constructor.keywords(self._values) | self._supplied

        def make() -> nn.Module:
            with users_errors(self.name):
                return self._class(features, **keywords).to(target)

        if self.is_users:
            return CheckedModel(make, contract(features), self.name, target)
        return self._class(features, **keywords).to(target)

    def floats(self, features: Any) -> tuple[int, int]:
        """In all weights, and in one sample's activations and their gradients. Tried on the CPU."""
        cpu, contract, kept = torch.device("cpu"), CONTRACTS[type(features)](features), [0, 0]

        def count(trial: int, tensor: torch.Tensor) -> torch.Tensor:
            kept[trial] += tensor.numel()
            return tensor

        with torch.random.fork_rng([]):
            model = self.build(features, cpu).train()
            # Weights are kept for the backward pass too, but only activations grow with the batch.
            for trial, batch in enumerate((4, 8)):
                counting = saved_tensors_hooks(partial(count, trial), lambda tensor: tensor)
                with counting, suppress(InputError):  # It may run only on a GPU.
                    model(contract.inputs(contract.example(batch, cpu).requires_grad_()))
        return sum(p.numel() for p in model.parameters()), max(0, kept[1] - kept[0]) // 2
