"""`Config` and `ResolvedConfig`."""

import pickle

import pytest

from tests.envs.helpers import plan_run
from tfdqn import Config
from tfdqn.config.schema import SETTINGS
from tfdqn.config.sections import ReplayConfig


def test_config_never_reads_a_default_that_the_run_does_not_use():
    request = Config()
    for settings in ({"game": "pong"}, {"game": "CartPole-v1"}, {"game": "Shapes-v0"}):
        resolved = plan_run(**settings).config
        for name in SETTINGS.keys() - {"game"}:
            assert getattr(request, name) in (None, getattr(resolved, name)), name
    assert (request.batch_size, request.discount) == (None, 0.99)


def test_keyword_takes_precedence_over_the_preset():
    config = Config(preset="Nature", lr=0.5)
    assert (config.batch_size, config.lr, config.replace(lr=0.1).lr) == (32, 0.5, 0.1)


def test_config_is_immutable_and_picklable():
    for config in (Config(seed=3), plan_run(game="CartPole-v1", seed=3).config):
        assert pickle.loads(pickle.dumps(config)) == config != config.replace(seed=4)
        with pytest.raises(AttributeError):
            config.seed = 4


def test_section_holds_only_its_own_settings():
    section = plan_run(game="CartPole-v1", n_step=7).config.get_section(ReplayConfig)
    assert section.n_step == 7 and not hasattr(section, "lr")
