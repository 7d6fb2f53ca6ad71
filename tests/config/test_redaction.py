import pytest

from tfdqn.config.redaction import REDACTED, redact_settings
from tfdqn.config.schema import ResolvedConfig

SECRET_KWARGS = [
    ({"api_key": "swordfish"}, "swordfish"),
    ({"accessToken": 8675309}, "8675309"),
    ({"db": [{"PASSWORD": ["swordfish"]}]}, "swordfish"),
    ({"pairs": [["password", "swordfish"]]}, "swordfish"),
    ({"mode": "hunter2"}, "hunter2"),
    ({"mode": "sk-live-abcdef"}, "abcdef"),
    ({"mode": "qWeRtYuIoP"}, "qWeRtYuIoP"),
    ({"feed": {"source": "postgres://alice:swordfish@db/prices"}}, "swordfish"),
    ({"https://alice:swordfish@db": 1}, "swordfish"),
    ({"data": "/home/alice/prices.csv"}, "alice"),
]


@pytest.mark.parametrize(("kwargs", "secret"), SECRET_KWARGS)
def test_redact_settings_removes_secrets_from_env_kwargs_and_wrappers(kwargs, secret):
    settings = {"env_kwargs": kwargs, "wrappers": (f"package.module:Name(options={kwargs!r})",)}
    redacted = redact_settings(settings)
    assert secret not in repr(redacted)
    assert redacted["wrappers"][0].startswith("package.module:Name(options={")
    assert redact_settings(redacted) == redacted
    assert secret in repr(settings["env_kwargs"])


@pytest.mark.parametrize(
    "wrapper",
    [
        "m:W('swordfish')",
        "m:W(a=swordfish)",
        "m:W(a='swordfish'",
        "token='swordfish')",
        "m:W(pw=1)",
    ],
)
def test_redact_settings_removes_wrapper_arguments_that_are_malformed_or_secret(wrapper):
    (redacted,) = redact_settings({"wrappers": [wrapper]})["wrappers"]
    assert REDACTED in redacted and "swordfish" not in redacted


@pytest.mark.parametrize(
    "path",
    [
        "/home/alice/runs",
        "~/runs",
        "../../alice",
        r"C:\Users\alice",
        r"\\server\alice",
        "s3://id:swordfish@bucket/runs",
        "alice:swordfish@server",
    ],
)
def test_redact_settings_removes_paths_and_urls_from_any_setting(path):
    assert redact_settings({"init_from": path, "other": (path,)}) == {
        "init_from": REDACTED,
        "other": (REDACTED,),
    }


def test_redact_settings_keeps_ordinary_values():
    config = ResolvedConfig(game="package.module:ALE/Pong-v5", tag="lr-0.1")
    settings = config.get_stored_settings() | {
        "env_kwargs": {"map_name": "8x8", "is_slippery": False, "obs_type": "rgb_array", "g": 9.8},
        "wrappers": ("gymnasium.wrappers:TimeLimit(max_episode_steps=5)", "module:Name"),
    }
    assert redact_settings(settings) == settings
