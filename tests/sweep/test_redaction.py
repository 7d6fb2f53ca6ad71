import pytest

from tfdqn.sweep.redaction import redact_message, redact_uri

SETTINGS = {
    "ckpt_dir": "/home/ada/my runs",
    "env_kwargs": {"api_key": "a/b c'd", "nested": [{"pin": 4321}], "size": 8},
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Key a/b c'd\nwas rejected", "Key <redacted> was rejected"),
        ("Key a%2Fb%20c%27d", "Key <redacted>"),
        ("PIN 4321, size 8, step 143210", "PIN <redacted>, size 8, step 143210"),
        ("Cannot use /home/ada/my runs/pong/run.json.", "Cannot use pong/run.json."),
        ("No file '/home/ada/my data/a.csv'", "No file '<redacted>/a.csv'"),
        (r"No file C:\Users\ada\a.csv here", "No file <redacted>/a.csv here"),
        ("GET https://ada:pw@example.com/v1 failed", "GET <redacted> failed"),
        ("ALE/Pong-v5 ran 1 / 2 and/or 3 steps/s", "ALE/Pong-v5 ran 1 / 2 and/or 3 steps/s"),
    ],
)
def test_redact_message_removes_secrets_and_absolute_paths(message, expected):
    assert redact_message(message, SETTINGS) == expected


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("s3://ada:hunter%2F2@bucket/path?region=eu", "s3://bucket/path"),
        ("s3://ada:hunter/2@bucket/path", "s3://bucket/path"),
        ("abfs://container/path?sv=2020&sig=hunter/2@3", "abfs://container/path"),
    ],
)
def test_redact_uri_removes_credentials(uri, expected):
    assert redact_uri(f"Cannot open {uri}", uri) == f"Cannot open {expected}"
    assert "hunter" not in redact_uri("Invalid key hunter/2@3", uri)
