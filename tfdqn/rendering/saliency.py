"""Saliency maps: the pixels with the largest gradient of the highest Q (Simonyan et al. 2014)."""

import cv2
import numpy as np
import tensorflow as tf

from tfdqn.agent.action_selection import select_actions
from tfdqn.common.transitions import Arrays
from tfdqn.networks.q_network import QNetwork
from tfdqn.runtime.compiled_function import CompiledFunction, Tensors

_TINT = np.array([0, 255, 255])


class Saliency:
    """Tints rendered frames by the saliency of the first image entry."""

    def __init__(self, network: QNetwork) -> None:
        name = next(name for name, entry in network.spec.entries.items() if entry.is_spatial)

        def compute_gradient(states: Tensors) -> Tensors:
            inputs = network.normalizer(states)
            with tf.GradientTape() as tape:
                tape.watch(inputs[name])
                outputs = select_actions(network, inputs, states)
                max_q = tf.reduce_max(outputs["q_values"])
            saliency = tf.reduce_sum(tf.abs(tape.gradient(max_q, inputs[name])[0]), axis=-1)
            return outputs | {"saliency": saliency}

        self._compute_gradient = CompiledFunction(compute_gradient, use_xla=False)
        self._memory = self._initial_memory = network.make_initial_state(1)

    def overlay(self, rgb_frame: np.ndarray, states: Arrays, is_first: bool) -> np.ndarray:
        """Returns a tinted copy of `rgb_frame`. Call it for every state of an episode, in order."""
        if is_first:
            self._memory = self._initial_memory
        outputs = self._compute_gradient({k: x[None] for k, x in states.items()} | self._memory)
        self._memory = {name: outputs[name] for name in self._memory}
        heatmap = cv2.GaussianBlur(outputs["saliency"], (0, 0), sigmaX=1.5)
        heatmap = cv2.resize(heatmap, rgb_frame.shape[1::-1])
        # Cubing suppresses the weak response of the whole screen, and keeps the peaks.
        opacity = 0.7 * (heatmap / max(heatmap.max(), 1e-12))[..., None] ** 3
        tinted: np.ndarray = (rgb_frame + opacity * (_TINT - rgb_frame)).astype(np.uint8)
        return tinted
