import pytest

from tests.api.custom_parts import SETTINGS, make_parts
from tests.conftest import train_agent


@pytest.fixture(scope="session")
def custom_run(tmp_path_factory):
    """The `Result` of a run with a custom environment, network and loss, and that loss."""
    parts, created_losses = make_parts()
    return train_agent(tmp_path_factory.mktemp("custom"), SETTINGS, parts), created_losses[0]
