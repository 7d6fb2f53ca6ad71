"""Resolution of --game and --wrappers."""

import sys

import pytest

from tests.envs.helpers import make_env, plan_run
from tfdqn import TfdqnError
from tfdqn.config.sections import EnvConfig
from tfdqn.envs.factory import EnvFactory
from tfdqn.envs.registry import resolve_env_name

USER_MODULE = """
import gymnasium
from tests.envs import helpers

class UserEnv(helpers.StubEnv):
    pass

class ScaleReward(gymnasium.RewardWrapper):
    def __init__(self, env, factor=2, offset=0):
        super().__init__(env)
        self.reward = lambda reward: factor * reward + offset

def register_envs():
    gymnasium.register("Suite/Breakout-v0", UserEnv)
"""


@pytest.mark.parametrize(
    ("requested", "name", "sticky_actions"),
    [
        ("pong", "pong", None),
        ("Pong", "pong", None),
        ("SpaceInvaders", "space_invaders", None),
        ("space_invaders", "space_invaders", None),
        ("Ms. Pac-Man", "ms_pacman", None),
        ("ALE/Pong-v5", "pong", 0.25),
        ("ale_py:ALE/Pong-v5", "pong", 0.25),
        ("PongNoFrameskip-v4", "pong", 0),
        ("Pong-v0", "pong", 0.25),
        ("cartpole", "CartPole-v1", None),
        ("CartPole-v0", "CartPole-v0", None),
        ("tests.tiny_envs:Fork-v0", "tests.tiny_envs:Fork-v0", None),
        ("blackjack", "blackjack", None),
        ("Blackjack-v1", "Blackjack-v1", None),
    ],
)
def test_resolve_env_name_returns_the_canonical_name(requested, name, sticky_actions):
    assert resolve_env_name(requested) == (name, sticky_actions)


def test_name_of_both_a_rom_and_a_gymnasium_env_is_rejected():
    with pytest.raises(TfdqnError, match=r"ambiguous.*--game=Blackjack-v1.*--game=blackjack"):
        resolve_env_name("Blackjack")


@pytest.mark.parametrize(
    ("env_id", "name"),
    [
        ("Othello-v0", "Othello"),
        ("Othello-v0", "othello"),
        ("mine/Pong-v0", "Pong-v0"),
        ("mine/CartPole-v0", "CartPole"),
        ("mine/CartPole-v1", "CartPole-v1"),
        ("Taxi-v0", "Taxi"),
    ],
)
def test_module_prefix_selects_that_modules_env(write_module, env_id, name):
    write_module("user_envs", f"{USER_MODULE}\ngymnasium.register({env_id!r}, UserEnv)")
    metadata = plan_run(game=f"user_envs:{name}")
    assert (metadata.config.game, metadata.spec.frame_shape) == (f"user_envs:{env_id}", (2,))


@pytest.mark.parametrize("name", ["Othello", "Pong-v0", "UserEnv"])
def test_module_prefix_never_falls_back_to_a_rom(write_module, name):
    write_module("user_envs", USER_MODULE)
    with pytest.raises(TfdqnError, match="Unknown game"):
        resolve_env_name(f"user_envs:{name}")


@pytest.mark.parametrize("name", ["Suite/Breakout-v0", "Breakout-v0", "breakout"])
def test_package_registers_through_its_entry_point(tmp_path, write_module, name):
    (metadata := tmp_path / "user_envs-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: user_envs\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "[gymnasium.envs]\nSuite = user_envs:register_envs\n"
    )
    write_module("user_envs", USER_MODULE)
    assert resolve_env_name(f"user_envs:{name}").name == "user_envs:Suite/Breakout-v0"


def test_wrappers_apply_innermost_first_with_keywords(write_module):
    write_module("user_envs", USER_MODULE)
    wrappers = ("user_envs:ScaleReward(factor=3, offset=1)", "user_envs:ScaleReward")
    assert make_env(game="CartPole-v1", wrappers=wrappers).step(0).reward == 8


@pytest.mark.parametrize(
    ("wrapper", "message"),
    [
        ("ClipReward", "takes module:Name"),
        ("gymnasium.wrappers:ClipReward(0, 1)", "takes module:Name"),
        ("gymnasium.wrappers:ClipReward(min_reward=print())", "takes module:Name"),
        ("missing_module:Wrapper", "Cannot import 'missing_module'"),
        ("gymnasium.wrappers:ClipRewards", "Did you mean ClipReward"),
        ("builtins:print", "is not a gymnasium.Wrapper"),
        ("gymnasium.wrappers:ClipReward(limit=1)", "cannot apply.*limit"),
    ],
)
def test_invalid_wrapper_is_rejected(wrapper, message):
    with pytest.raises(TfdqnError, match=message):
        make_env(game="CartPole-v1", wrappers=(wrapper,))


@pytest.mark.parametrize(
    "stored",
    [
        {"game": "user_envs:User-v0"},
        {"game": "CartPole-v1", "wrappers": ("user_envs:ScaleReward",)},
    ],
)
def test_module_named_by_stored_settings_is_never_imported(write_module, stored):
    write_module("user_envs", f"{USER_MODULE}\ngymnasium.register('User-v0', UserEnv)")
    factory = EnvFactory(EnvConfig(**stored), None, None)
    with pytest.raises(TfdqnError, match="named in a run directory"), factory.open_env():
        pass
    assert "user_envs" not in sys.modules


def test_constructor_error_omits_keyword_values():
    with pytest.raises(TfdqnError, match="api_key") as error:
        make_env(game="CartPole-v1", env_kwargs={"api_key": "hunter2"})
    assert "hunter2" not in str(error.value)
