import dataclasses
import logging
import threading
import urllib.request
import uuid

import pytest
import tenacity

from tfdqn.sweep import remote_storage

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"


@dataclasses.dataclass
class S3Bucket:
    """A bucket of the loopback S3 server. `should_fail(method, path)` injects HTTP errors."""

    name: str
    port: int
    should_fail: object = lambda method, path: False
    requests: list = dataclasses.field(default_factory=list)

    @property
    def uri(self):
        options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{self.port}"
        return f"s3://{ACCESS_KEY}:{SECRET_KEY}@{self.name}/prefix?{options}"


@pytest.fixture(scope="session")
def s3_server():
    """Yields the port of a moto S3 server, and its buckets by name."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    s3_app, buckets = create_backend_app("s3"), {}

    def handle_request(environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        if bucket := buckets.get(path.split("/")[1]):
            bucket.requests.append((method, path))
            is_copy = "HTTP_X_AMZ_COPY_SOURCE" in environ  # S3 implements a move with a copy.
            if is_copy or bucket.should_fail(method, path):
                environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
                # The AWS SDK does not retry this status, so the error reaches tfdqn.
                start_response("403 Forbidden", [("Content-Length", "0")])
                return []
        return s3_app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, handle_request, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield server.server_port, buckets
    server.shutdown()


@pytest.fixture(scope="session")
def create_bucket(s3_server):
    port, buckets = s3_server

    def create():
        name = f"bucket-{uuid.uuid4().hex}"
        request = urllib.request.Request(f"http://127.0.0.1:{port}/{name}", method="PUT")
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()
        return buckets.setdefault(name, S3Bucket(name, port))

    return create


@pytest.fixture
def bucket(create_bucket):
    return create_bucket()


@pytest.fixture(autouse=True)
def disable_retry_wait(monkeypatch):
    monkeypatch.setattr(remote_storage, "RETRY_WAIT", tenacity.wait_none())
