"""The forward passes that a loss needs, and the validation of custom losses."""

import pytest
import tensorflow as tf

from tests.networks.helpers import VECTOR_SPEC, make_network
from tfdqn import TfdqnError
from tfdqn.agent.compiled_loss import CompiledLoss
from tfdqn.agent.dqn_loss import DQNLoss
from tfdqn.config.sections import LossConfig


@pytest.mark.parametrize(
    ("settings", "extra_passes"),
    [
        ({}, []),
        ({"double_q": True}, ["online/t"]),
        ({"munchausen_network": "target"}, ["target/tm1"]),
    ],
)
def test_only_forward_passes_that_loss_reads_are_required(settings, extra_passes):
    loss = CompiledLoss(DQNLoss(LossConfig(**settings)), make_network(VECTOR_SPEC), batch_size=8)
    expected = {f"{name}/outputs" for name in ["online/tm1", "target/t", *extra_passes]}
    assert loss.required_names == expected


@pytest.mark.parametrize(
    ("make_output", "message"),
    [
        (tf.reduce_sum, r"must return \(loss, priorities, metrics\)"),
        (lambda rows: (rows, rows, {}), r"loss must have shape \(\), not \(8,\)"),
        (lambda rows: (rows[0], rows[0], {}), r"priorities must have shape \(8,\), not \(\)"),
        (lambda rows: (rows[0], rows, {"gap": rows[:2]}), "metric 'gap' must have shape"),
    ],
)
def test_invalid_loss_output_is_rejected(make_output, message):
    with pytest.raises(TfdqnError, match=message):
        CompiledLoss(lambda *args: make_output(args[2].r_t), make_network(VECTOR_SPEC), 8)
