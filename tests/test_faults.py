"""After any fault, the same run or the next ends as an undisturbed one does."""

import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from functools import partial

import ordeal
import psutil
import pytest
from builders import lmfmri
from ordeal import assert_undisturbed, finish, finished_work, start, wait_for, workers

from lmfmri import api
from lmfmri.errors import InputError, TrackingError

VICTIMS = {"actor": "ray::Scorer", "trial": "ray::ImplicitFunc", "task": "ray::_call"}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return ordeal.write_inputs(tmp_path_factory.mktemp("ordeal"))


@pytest.fixture(scope="module")
def calm(inputs):
    finish(start(inputs, inputs / "calm"))
    return inputs / "calm"


@pytest.fixture
def launch(inputs, tmp_path):
    """Starts drivers, and ends those that a failing test leaves."""
    started = []

    def launch(out=tmp_path, **environment):
        started.append(start(inputs, out, **environment))
        return started[-1]

    yield launch
    for driver in started:
        if driver.poll() is None:
            driver.terminate()


def test_killed_workers_a_second_sweep_ctrl_c_and_a_killed_driver(
    launch, calm, inputs, tmp_path, monkeypatch
):
    driver = launch()
    wait_for(lambda: any(tmp_path.glob("store/training/*/state")))
    monkeypatch.chdir(inputs)
    with pytest.raises(InputError, match=f"in use by process {driver.pid} on"):
        api.run("ordeal.py", tmp_path)
    wait_for(lambda: "running" in api.status(tmp_path).values())
    family = driver.children(recursive=True)
    os.killpg(driver.pid, signal.SIGINT)
    finish(driver, 130)
    assert ordeal.all_gone(family)
    states = api.status(tmp_path)
    assert (states["subject 1"], states["lstm-epochs12"]) == ("done", "missing")

    done, driver = finished_work(tmp_path), launch()
    wait_for(lambda: workers(driver, VICTIMS["trial"]))[0].kill()
    wait_for(lambda: any(tmp_path.glob("store/shard/*/*")))
    ordeal.kill_driver(driver)

    done, driver = finished_work(tmp_path) | done, launch()
    wait_for(lambda: workers(driver, VICTIMS["actor"] + ".score"))[0].kill()
    finish(driver)
    assert done.items() <= finished_work(tmp_path).items()
    assert_undisturbed(tmp_path, calm)
    assert set(api.status(tmp_path).values()) == {"done"}


def kill_one(driver, title, rng):
    assert driver.poll() is None, driver.stderr.read()
    if found := workers(driver, title):
        time.sleep(rng.uniform(0, 0.7))
        with suppress(psutil.NoSuchProcess):
            rng.choice(found).kill()
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_sigkill_at_seeded_moments(launch, calm, tmp_path, seed):
    """Seven kills a sweep. The driver dies some time into a random stage, the last in the views."""
    rng, done = random.Random(seed), {}
    early = rng.choice(
        ["store/subject/*", "store/gram/*", "store/documents/*", "store/checkpoint/*"]
    )
    late = rng.choice(["scores.parquet", "tables/*", "report.html", "artifacts/*"])
    moments = [
        ("driver", early),
        ("task", None),
        ("trial", None),
        ("trial", "store/training/*/state"),
    ]
    moments += [
        ("actor", None),
        (rng.choice(["actor", "driver"]), "store/shard/*/*"),
        ("driver", late),
    ]
    driver = launch()
    for victim, after in moments:
        wait_for(lambda after=after: after is None or any(tmp_path.glob(after)))
        if victim == "driver":
            time.sleep(rng.uniform(0, 0.3 if after == late else 1))
            ordeal.kill_driver(driver)
        else:
            wait_for(partial(kill_one, driver, VICTIMS[victim], rng))
        done = finished_work(tmp_path) | done
        if victim == "driver":
            driver = launch()
    finish(driver)
    assert done.items() <= finished_work(tmp_path).items()
    assert_undisturbed(tmp_path, calm)


def damage(file, rng):
    data = bytearray(file.read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data[: rng.choice([0, len(data) // 2, len(data)])])


def test_damaged_files_are_computed_again_and_no_others(launch, calm, tmp_path):
    store, rng = shutil.copytree(calm / "store", tmp_path / "store"), random.Random(0)
    shutil.rmtree(store / "summary")
    shard, *lost = sorted(store.glob("shard/*/*"))[:2]
    lost[0].unlink()
    for file in [
        shard,
        *store.glob("subject/*/bold.npy"),
        *store.glob("voxels/*"),
        store / "latest.json",
        store / "format.json",
    ]:
        damage(file, rng)
    before = finished_work(tmp_path)
    assert "was damaged, and is computed again" in finish(launch())
    assert {file for file, _ in before.items() - finished_work(tmp_path).items()} == {shard}
    assert_undisturbed(tmp_path, calm)


@pytest.mark.slow
def test_a_store_with_every_file_damaged(launch, calm, tmp_path):
    store, rng = shutil.copytree(calm / "store", tmp_path / "store"), random.Random(1)
    first = {}
    for file in sorted(store.rglob("*")):
        if file.is_file() and file.stat().st_size and "spare" not in file.name:
            first.setdefault((file.relative_to(store).parts[0], file.suffix), []).append(file)
    for files in first.values():
        for file in rng.sample(files, min(2, len(files))):
            damage(file, rng)
    shutil.rmtree(store / "loss")
    finish(launch())
    assert_undisturbed(tmp_path, calm)


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [5, 14, 17])
def test_a_full_disk(launch, calm, tmp_path, megabytes):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", disk]
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        assert "No space left" in finish(launch(disk), 1)
        done = finished_work(disk)
        subprocess.run(["mount", "-o", "remount,size=500m", disk], check=True)
        finish(launch(disk))
        assert done.items() <= finished_work(disk).items()
        assert_undisturbed(disk, calm)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_s3_with_failing_requests_and_the_views_rebuilt_elsewhere(launch, calm, aws, tmp_path):
    aws.client("s3").create_bucket(Bucket="flaky")
    rng, written = random.Random(0), []

    def refuse(method, path):
        written.extend([path] * (method == "PUT" and "/shard/" in path))
        return "/tune" not in path and rng.random() < 0.01

    aws.refuse = refuse
    finish(launch("s3://flaky/a", XDG_CACHE_HOME=str(tmp_path / "node")))
    assert aws.n_refused > 10
    assert len(set(written)) == len(list(calm.glob("store/shard/*/*")))
    laptop = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "laptop")}
    done = lmfmri("report", "s3://flaky/a", cwd=tmp_path, env=laptop)
    assert done.returncode == 0, done.stderr
    assert_undisturbed(tmp_path / "results/flaky/a", calm)
    assert not list(tmp_path.glob("laptop/**/bold.npy"))


@pytest.mark.slow
def test_scoring_into_a_bucket_that_refuses_requests(study, tiny_gpt2, aws, tmp_path, monkeypatch):
    aws.client("s3").create_bucket(Bucket="lab")
    aws.refuse = lambda method, path, rng=random.Random(0): rng.random() < 0.05  # noqa: B008
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (remote,), (local,) = (api.score(study, tiny_gpt2, out) for out in ("s3://lab/a", "here"))
    assert aws.n_refused > 3
    assert remote.subjects == local.subjects
    assert (tmp_path / "results/lab/a/report.html").is_file()


def test_an_unreachable_mlflow_server_loses_nothing(calm, inputs, tmp_path, monkeypatch, capsys):
    shutil.copytree(calm / "store", tmp_path / "store")
    monkeypatch.chdir(inputs)
    with socket.socket() as closed, monkeypatch.context() as patch:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert len(api.run("ordeal.py", tmp_path)) == 6
        assert "results are stored, but MLflow" in capsys.readouterr().err
        with pytest.raises(TrackingError):
            api.report(tmp_path)
    assert (tmp_path / "report.html").is_file()
    api.run("ordeal.py", tmp_path)
    assert_undisturbed(tmp_path, calm)


def test_a_sweep_on_another_machine_holds_the_store_until_its_heart_stops(tmp_path):
    from lmfmri.store import Store
    from lmfmri.store.lease import hold, holder

    store = Store(tmp_path)
    store.write_json("lease.json", {"host": "elsewhere", "pid": 7, "beat": time.time()})
    with pytest.raises(InputError, match="process 7 on elsewhere"), hold(store):
        pass
    store.write_json("lease.json", {"host": "elsewhere", "pid": 7, "beat": time.time() - 61})
    with hold(store):
        assert str(os.getpid()) in holder(store)
    assert holder(store) is None
