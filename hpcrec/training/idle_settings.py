"""Settings that have no effect on a run, since the feature that they belong to is off."""

from collections.abc import Mapping
from typing import Any


def idle_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """Takes the settings by name. Returns the idle ones, each with the flag that turns it on."""
    get = settings.__getitem__
    decays = get("lr_decay_steps") or get("lr_decay_to_end")
    # Whether it is on, what turns it on, and how the names of its settings start.
    features: list[tuple[object, str, str | tuple[str, ...]]] = [
        (get("interaction") == "dcn", "--interaction dcn", "dcn_"),
        (get("interaction") == "projection", "--interaction projection", "interaction_branch"),
        (get("qr_threshold"), "--qr-threshold", "qr_"),
        (get("mixed_dim_threshold"), "--mixed-dim-threshold", "mixed_dim_"),
        (decays, "--lr-decay-steps or --lr-decay-to-end", ("lr_decay_", "lr_end_")),
        (get("multi_hot_sizes"), "--multi-hot-sizes", "multi_hot_"),
    ]
    return {
        name: switch
        for is_on, switch, start in features
        for name in settings
        if not is_on and name.startswith(start)
    }
