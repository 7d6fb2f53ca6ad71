"""The memory estimate."""

from types import SimpleNamespace

import psutil
import pytest
from gymnasium import spaces

from tests.config.test_presets import PARAMETER_COUNTS
from tests.envs.helpers import StubEnv, plan_run
from tfdqn import TfdqnError
from tfdqn.config import memory
from tfdqn.config.memory import check_memory, estimate_network_size


@pytest.fixture(autouse=True)
def physical_memory_of_16_gb(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=16e9))
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_PATHS", ())


@pytest.mark.parametrize(("limit", "expected"), [("max", 16e9), ("2000000000", 2e9), (2**63, 16e9)])
def test_limit_is_the_lower_of_physical_and_container_memory(
    monkeypatch, tmp_path, limit, expected
):
    (tmp_path / "memory.max").write_text(f"{limit}\n")
    monkeypatch.setattr(memory, "_CGROUP_LIMIT_PATHS", (tmp_path / "memory.max", tmp_path / "none"))
    assert memory.get_memory_limit() == expected


@pytest.mark.parametrize(
    ("settings", "consumer"),
    [
        ({"replay_size": 10**9}, r"Replay \(--replay_size"),
        ({"hidden_units": (16_384,) * 4}, r"The network \(--hidden_units"),
        (
            {
                "custom_factory": lambda: StubEnv(action_space=spaces.Discrete(10**5)),
                "hidden_units": (16_384,),
            },
            "The network",
        ),
        ({"game": "pong", "batch_size": 40_000, "update_freq": 1}, r"Batches \(--batch_size"),
    ],
)
def test_error_names_the_largest_consumer(settings, consumer):
    with pytest.raises(TfdqnError, match=f"the machine has 16.0 GB. {consumer}"):
        plan_run(**{"game": "CartPole-v1"} | settings)


def test_measured_env_memory_counts():
    metadata = plan_run(game="CartPole-v1")
    check_memory(metadata.config, metadata.spec, env_bytes=15 * 10**9)
    with pytest.raises(TfdqnError, match=r"Environments \(--num_envs=\d+\): 17.0 GB"):
        check_memory(metadata.config, metadata.spec, env_bytes=17 * 10**9)


@pytest.mark.parametrize("preset", ["nature", "dueling", "rainbow", "qr", "der", "drq"])
def test_weight_estimate_is_close_to_the_parameter_count(preset):
    metadata = plan_run(preset=preset)
    weight_count, _ = estimate_network_size(metadata.config, metadata.spec)
    assert weight_count == pytest.approx(PARAMETER_COUNTS[preset], rel=0.1)
