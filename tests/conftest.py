import gc
import logging
import os
import signal
import uuid
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import settings

# Tests start clusters of their own, and must never join somebody's real one.
os.environ.pop("RAY_ADDRESS", None)
# A shell's background job ignores Ctrl-C, and would pass that on to the jobs under test.
signal.signal(signal.SIGINT, signal.default_int_handler)
# TRL would report each trainer that is built to the Hub.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# Idle OpenMP threads would spin on the core that the other worker needs.
os.environ |= {"OMP_WAIT_POLICY": "PASSIVE", "KMP_BLOCKTIME": "0"}
# Even in eager mode vLLM compiles its sampler, which takes longer than these tests sample for.
os.environ["TORCH_COMPILE_DISABLE"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that the workers finish together."""
    weights = Counter()
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        weights[item.path] = max(weights[item.path], 2 * ("model" in marks) + ("ray" in marks))
        if "model" in marks:  # it may have to be downloaded
            item.add_marker(pytest.mark.timeout(900))
    items.sort(key=lambda item: -weights[item.path])


def pytest_collection_finish():
    """What is imported stays, so no collection of garbage need visit it."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared_data():
    """The public data sets, which are kept beside the checkout and not in it."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return path


@pytest.fixture(scope="session")
def embedded_ray():
    """The address of one Ray for all jobs, which saves each the seconds that Ray takes to start."""
    import ray

    from odqs_workers.cluster import connected

    with connected():
        port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
        yield f"[::ffff:127.0.0.1]:{port}"


@pytest.fixture
def without_ray():
    """Jobs run in this process, which saves each of their actors a second or two of imports."""
    from tests.in_process import in_process

    with in_process():
        yield


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A folder with a random two-layer Llama and a real chat template, which trains in seconds."""
    import transformers

    folder = tmp_path_factory.mktemp("tiny-model")
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    # Nearly all of a step's time would go on the logits of a whole vocabulary.
    text = (Path(__file__).parents[1] / "LICENSE").read_text()
    tokenizer = tokenizer.train_new_from_iterator([text, " word" * 100], vocab_size=600)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def s3(monkeypatch, s3_server):
    """The URL of an empty bucket on a moto server on loopback."""
    import fsspec

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    bucket = f"runs-{uuid.uuid4().hex[:8]}"
    fsspec.filesystem("s3").mkdir(bucket)
    return f"s3://{bucket}"
