"""A policy as a Keras model that needs no tfdqn, and its JSON description."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfdqn.agent.policy import Policy
from tfdqn.common.specs import IS_FIRST, OBSERVATION
from tfdqn.config.redaction import redact_settings
from tfdqn.runtime import initialization

if TYPE_CHECKING:
    import keras

    from tfdqn.networks.normalization import EntryNormalizer
    from tfdqn.networks.q_network import QNetwork

_ATARI_SETTINGS = (
    *("frame_skip", "random_starts", "sticky_actions"),
    *("full_action_space", "mode", "difficulty"),
)
_MAX_ROUNDING_ERROR = 0.01  # Of a float32 input, in standard deviations of the feature.
_ABSOLUTE_VARIABLES = {"offset", "minimum", "maximum"}
_CENTERED_INPUT = "centered_states"
_ENTRY_NOTES = {
    _CENTERED_INPUT: "The state minus preprocessing.center, subtracted in float64.",
    "action_mask": "True for each legal output. If all are false, the model predicts the mask.",
    "recurrent_state": "Zeros at an episode's start, then the previous next_recurrent_state.",
}


def build_portable_model(policy: Policy, model_format: str) -> keras.Model:
    """Returns a model of built-in Keras layers, from states to `q_values` and `action`.

    Its input is `states`, or a dict if it also has `states_<key>`, `action_mask` or
    `recurrent_state`.
    """
    import keras

    from tfdqn.agent.action_selection import select_actions

    network, spec = _copy_as_portable(policy), policy.spec
    if policy.config.recurrent_units:
        spec = spec.add_recurrent_entries(policy.config.recurrent_units)
    states, inputs = {}, {}
    for name, entry in spec.entries.items():
        if normalizer := network.normalizer.entries.get(name):
            states[name], inputs[name] = _make_normalized_input(name, normalizer, model_format)
        elif name != IS_FIRST:
            states[name] = keras.Input(entry.shape, dtype=entry.dtype, name=name)
    outputs = select_actions(network, inputs, states)
    if policy.config.recurrent_units:  # ONNX forbids an output with the name of an input.
        outputs["next_recurrent_state"] = outputs.pop("recurrent_state")
    named = {tensor.name: tensor for tensor in states.values()}
    return keras.Model(
        named["states"] if list(named) == ["states"] else named, outputs, name="policy"
    )


def describe_policy(policy: Policy, model: keras.Model) -> dict[str, Any]:
    """Returns the JSON description of the inputs, outputs and actions of `model`."""
    config, spec = policy.config, policy.spec
    preprocessing: dict[str, Any] = {
        "observation": spec.observation,
        "frame_shape": spec.frame_shape,
        "history_length": config.history_length,
        "history_fill": config.history_fill,
        "history": "The newest frames, oldest first, concatenated along their first axis.",
    }
    if spec.is_atari:
        preprocessing |= {name: getattr(config, name) for name in _ATARI_SETTINGS}
        preprocessing["frame"] = "The maximum of the last two gray screens, resized by area."
    if config.wrappers:
        preprocessing |= redact_settings({"wrappers": config.wrappers})
    tensors = model.input if isinstance(model.input, dict) else {"states": model.input}
    if _CENTERED_INPUT in tensors:
        offset = policy.network.normalizer.entries[OBSERVATION].variables["offset"]
        preprocessing["center"] = offset.numpy().tolist()
    inputs = [
        {"name": name, "shape": list(tensor.shape), "dtype": tensor.dtype}
        | ({"note": _ENTRY_NOTES[name]} if name in _ENTRY_NOTES else {})
        for name, tensor in sorted(tensors.items(), key=lambda item: item[0] != "states")
    ]
    actions = zip(spec.action_names, spec.env_actions, strict=True)
    return {
        "game": config.game,
        "step": policy.step,
        "input": inputs[0],
        "inputs": inputs,
        "outputs": {name: list(tensor.shape) for name, tensor in model.output.items()},
        "actions": [{"name": name, "env_action": value} for name, value in actions],
        "branch_sizes": spec.branch_sizes,
        "preprocessing": preprocessing,
    }


def _make_normalized_input(
    name: str, normalizer: EntryNormalizer, model_format: str
) -> tuple[Any, Any]:
    """Returns a model input for an entry, and its normalized tensor."""
    import keras

    name, dtype = name.replace(OBSERVATION, "states", 1), normalizer.spec.dtype
    values = {key: variable.numpy() for key, variable in normalizer.variables.items()}
    needs_float64 = dtype == "float64" and _is_float32_lossy(values)
    if needs_float64 and model_format == "litert":  # It has no float64 arithmetic.
        name, needs_float64 = _CENTERED_INPUT, False
        values |= {k: values[k] - values["offset"] for k in values.keys() & _ABSOLUTE_VARIABLES}
    if dtype == "float64" and not needs_float64:
        dtype, values = "float32", {key: value.astype(np.float32) for key, value in values.items()}
    states = keras.Input(normalizer.state_shape, dtype=dtype, name=name)
    return states, normalizer.normalize(states, values)


def _is_float32_lossy(values: dict[str, np.ndarray]) -> bool:
    """Returns whether rounding raw features to float32 would change them after normalization."""
    is_varying = values.get("minimum", 0) < values.get("maximum", 1)
    errors = is_varying * np.abs(values["offset"] * values["scale"]) * np.finfo(np.float32).eps
    return bool(errors.max() > _MAX_ROUNDING_ERROR)


def _copy_as_portable(policy: Policy) -> QNetwork:
    from tfdqn.networks.q_network import QNetwork

    source = policy.network
    with initialization.seed_keras(0):
        network = QNetwork(
            source.config, source.spec, source.normalizer, source.torso, is_portable=True
        )
    for layer in filter(lambda layer: layer.weights, network.model.layers):
        # A noisy layer's first two weights are its noiseless kernel and bias.
        layer.set_weights(source.model.get_layer(layer.name).get_weights()[: len(layer.weights)])
    return network
