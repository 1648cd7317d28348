import os
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from builders import make_tiny_model, write_study
from file_server import FileServer

from lmfmri.data.simulate import simulate_corpus

os.environ.pop("MLFLOW_TRACKING_URI", None)  # tests never write to a developer's own server
os.environ.pop("RAY_ADDRESS", None)  # or run on their cluster
os.environ.pop("LMFMRI_RESULTS", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LMFMRI_TEST_DATA")
    if not folder:
        pytest.skip("LMFMRI_TEST_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def alice(real_data, tmp_path_factory):
    """The study.yaml of the real Alice data."""
    path = tmp_path_factory.mktemp("alice") / "study.yaml"
    root = real_data / "alice_fmri"
    path.write_text(
        f"tr: 2.0\nlowercase: true\nbold: {root}/roi/10mm/{{subject}}-timecourses.txt\nruns:\n"
        f"  - words: {root}/stim/DownTheRabbitHoleFinal_exp120_pad_1.TextGrid\n"
        "    first_scan_at: 20.0\n"
    )
    return path


@pytest.fixture
def study(tmp_path):
    """Three simulated subjects with three runs of five channels."""
    return write_study(tmp_path / "study")


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("gpt2"), "gpt2")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    return make_tiny_model(tmp_path_factory.mktemp("bert"), "bert")


@pytest.fixture(scope="module")
def shared_ray():
    """One embedded Ray for a module's sweeps, which use it instead of starting their own."""
    from lmfmri.actors.runtime import Runtime

    with Runtime(cpus=2, gpus=0) as runtime:
        runtime.start()
        yield runtime
    assert not sys.modules["ray"].is_initialized()


@pytest.fixture(scope="session")
def books(tmp_path_factory):
    """Twenty simulated documents of about 2,000 words."""
    return simulate_corpus(tmp_path_factory.mktemp("books"), n_documents=20, n_sentences=300)


@pytest.fixture
def server():
    with FileServer() as running:
        yield running


@pytest.fixture
def aws(monkeypatch):
    from aws import LocalAws

    with closing(LocalAws()) as running:
        for name, value in running.environment.items():
            monkeypatch.setenv(name, value)
        yield running
