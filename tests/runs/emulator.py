"""A Google Cloud Storage emulator on loopback, with every client held to it."""

import os
import socket
import sys
import uuid

import fsspec.config
import pytest


def variables(port):
    address = f"http://127.0.0.1:{port}"
    return {
        "STORAGE_EMULATOR_HOST": address,
        "FSSPEC_GCS_TOKEN": "anon",  # any other choice looks for credentials
        "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it asks Google for the bucket's kind
        "GCSFS_NO_TELEMETRY": "1",  # it asks a metadata server
        "NO_GCE_CHECK": "true",
        "EPATH_USE_TF": "0",
        # TensorStore is given local paths alone. Were that to change, it would stay here too.
        "TENSORSTORE_GCS_HTTP_URL": address,
        "GOOGLE_AUTH_TOKEN_FOR_TESTING": "anonymous",
    }


@pytest.fixture(scope="module")
def emulator():
    reason = 'needs a bucket emulator: pip install -e ".[dev]"'
    server = pytest.importorskip("gcp_storage_emulator.server", reason=reason)
    if "gcsfs" in sys.modules and "GCSFS_NO_TELEMETRY" not in os.environ:
        pytest.fail("gcsfs was imported before it could be held to loopback")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # These are never undone: the client outlives the tests, and would then turn to Google.
    os.environ.update(variables(port))
    fsspec.config.set_conf_env(fsspec.config.conf)
    with server.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket"):
        yield


@pytest.fixture
def bucket(emulator):
    """A new folder in the emulated bucket."""
    return f"gs://bucket/{uuid.uuid4().hex}/run"
