"""From defaults, a recipe and flags to one config, for the task and the model that they choose."""

from pathlib import Path

from hpcrec.cli.command import Values
from hpcrec.cli.flags import as_text, build
from hpcrec.errors import InputError
from hpcrec.models.arguments import as_pairs, as_words
from hpcrec.models.code import file_in, with_file
from hpcrec.models.registry import MODELS, config_class, default_model
from hpcrec.options import defaults_of, flag
from hpcrec.tasks.registry import TASKS, task_of
from hpcrec.training.config import SECTIONS, TrainConfig, all_defaults, settings_of, task_named_by


def location_in(values: Values) -> Path | str | None:
    return values.get("dataset_dir") or values.get("in_memory_binary_criteo_path")


def merged_config(defaults: list[Values], recipe: Values, flags: Values) -> TrainConfig:
    """Later layers override earlier ones."""
    layers = [*defaults, recipe, flags]
    given = {name: value for layer in layers for name, value in layer.items()}
    task = task_of(location_in(given)) or task_named_by(given)
    model = given.get("model") or default_model(task)
    if model in MODELS and MODELS[model].task != task:
        raise InputError(
            f"--model {model} is for {TASKS[MODELS[model].task].data}, and {location_in(given)} "
            f"holds {TASKS[task].data}. Give another --model or --dataset-dir."
        )
    own = settings_of(task, model)
    _refuse_others(own, task, model, recipe, flags)
    layers = [{name: v for name, v in layer.items() if name in own} for layer in layers]
    layers.append(_choice(task, model, layers))
    kinds: Values = SECTIONS | {"model": config_class(model)}
    return TrainConfig(**{name: build(kind, *layers) for name, kind in kinds.items()}, task=task)


def _choice(task: str, model: str, layers: list[Values]) -> Values:
    """Arguments add up over the layers, until one names another class."""
    pairs: dict[str, str] = {}
    current = None
    for layer in layers:
        named = layer["model"].rpartition(":")[2] if "model" in layer else current
        if current not in (None, named):
            pairs = {}
        current, pairs = named, pairs | as_pairs(layer.get("model_args", ()))
    if file := file_in(model):
        model = with_file(model, file.absolute())
    is_default = model == default_model(task)
    return {"model": None if is_default else model, "model_args": as_words(pairs) or None}


def _refuse_others(own: set[str], task: str, model: str, recipe: Values, flags: Values) -> None:
    """Settings that would have no effect. Stored runs spell out some, with their defaults."""
    defaults, of_models = all_defaults(), set[str]()
    if "model" in flags:  # It replaces the recipe's model, and with that its settings.
        of_models.update(*(defaults_of(spec.config) for spec in MODELS.values()))
    shared = {name for spec in TASKS.values() for name in spec.settings}
    meant = {name: v for name, v in recipe.items() if name not in of_models} | flags
    others = [
        name
        for name in sorted(meant.keys() & defaults.keys() - own)
        if meant[name] != defaults[name] or (name in flags and name not in shared)
    ]
    if not others:
        return
    takers = [
        [name for name, spec in MODELS.items() if other in settings_of(spec.task, name)]
        for other in others
    ]
    names = [name for name, those in zip(others, takers, strict=True) if those == takers[0]]
    of_task = [name for name in takers[0] if MODELS[name].task == task]
    if of_task:
        purpose, fact = f"--model {' or '.join(of_task)}", f"the model is {model}"
    else:
        purpose = TASKS[MODELS[takers[0][0]].task].data
        fact = f"{location_in(recipe | flags) or 'this run'} has {TASKS[task].data}"
    place = "" if flags.keys() >= set(names) else " of the flags and the recipe"
    one = len(names) == 1
    instead = f"--model-args {names[0]}={as_text(meant[names[0]])}"
    raise InputError(
        f"{', '.join(map(flag, names))} {'is' if one else 'are'} for {purpose}, and {fact}. "
        f"Leave {'it' if one else 'them'} out{place}."
        + (f" Your class's own arguments are given as {instead}." if ":" in model else "")
    )
