import os
import shutil
import time
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pytest

from lmfmri import api
from lmfmri.errors import DamagedEntryError, InputError, LmfmriError
from lmfmri.store import Store, entries, make_key
from lmfmri.store.inputs import stage
from lmfmri.store.keys import key_of_file


def test_an_interrupted_write_leaves_nothing(tmp_path):
    store = Store(tmp_path)

    def interrupted():
        with store.publish("design/a") as draft:
            (draft / "x").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not store.has("design/a")
    assert not list(tmp_path.glob("drafts/*"))
    store.write_arrays("design/a", {"x": np.arange(3)})
    assert Store(tmp_path).read_arrays("design/a")["x"].tolist() == [0, 1, 2]


def test_keys_follow_content_and_not_its_order():
    assert make_key("shard", a=1, b=2) == make_key("shard", b=2, a=1) != make_key("shard", a=2, b=1)


def test_an_edit_that_keeps_size_and_date_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "_SETTLED_SECONDS", -1)
    store, file = Store(tmp_path / "store"), tmp_path / "bold"
    file.write_bytes(b"a" * 2**21)
    before, stat = store.fingerprint([file]), file.stat()
    assert len(store.keys("files")) == 1
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(b"b" * 2**21)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert store.fingerprint([file]) != before


def test_a_newer_format_is_refused(tmp_path):
    Store(tmp_path)
    (tmp_path / "format.json").write_text('{"version": 4, "id": "a"}')
    with pytest.raises(InputError, match="Upgrade lmfmri"):
        Store(tmp_path)


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path, monkeypatch):
    if request.param == "disk":
        return Store(tmp_path / "store")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    request.getfixturevalue("aws").client("s3").create_bucket(Bucket="lab")
    return Store(f"s3://lab/{tmp_path.name}/store")


@pytest.mark.parametrize("spoil", [lambda b: b[:-1], lambda b: b"", lambda b: b"\x01" + b[1:]])
def test_a_damaged_entry_is_never_read_and_stops_counting_as_stored(store, spoil, tmp_path):
    store.write_json("loss/a", [1, 2])
    store.write_arrays("design/a", {"x": np.arange(3)})
    with store.publish("subject/a") as draft:
        (draft / "bold").write_text("12345")
    file = store.read_json("subject/a")["folder"] + "/bold"
    for key, name, read in [
        ("loss/a", "loss/a", store.read_json),
        ("design/a", "design/a", store.read_arrays),
        ("subject/a", file, store.path),
    ]:
        (bad := tmp_path / "bad").write_bytes(spoil(store.place.read(name)))
        store.place.put(bad, name)
        with pytest.raises(DamagedEntryError, match=key):
            read(key)
        assert not store.has(key)


def test_walking_lists_every_file_with_its_key(store):
    key = make_key("subject", n=1)
    with store.publish(key) as draft:
        (draft / "bold").write_text("12345")
    found = {file.name: file for file in store.place.walk() if key_of_file(file.name) == key}
    assert len(found) == 2
    assert found[store.read_json(key)["folder"] + "/bold"].size == 5
    assert abs(found[key].written - time.time()) < 60


def test_an_entry_cannot_lead_outside_the_store(store):
    store.write_json("checkpoint/a", {"folder": "checkpoint/a/../../..", "files": {}})
    with pytest.raises(DamagedEntryError):
        store.path("checkpoint/a")


def test_inputs_reach_a_node_with_their_names(store, tmp_path):
    (file := tmp_path / "sub-01_bold.nii.gz").write_text("scans")
    inputs = stage(store, [file])
    if store.remote:
        file.unlink()
    with inputs.open(store) as moved:
        assert (moved(file).name, moved(file).read_text()) == (file.name, "scans")


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_a_damaged_copy_on_a_node_is_fetched_again(store):
    with store.publish("subject/a") as draft:
        (draft / "bold").write_text("12345")
    store.path("subject/a", "bold").write_text("1")
    assert store.path("subject/a", "bold").read_text() == "12345"
    assert store.missing(f"subject/{name}" for name in ascii_lowercase) == [
        f"subject/{name}" for name in ascii_lowercase[1:]
    ]


def test_a_node_that_cannot_see_the_store_says_so(tmp_path):
    store = Store(tmp_path / "store")
    shutil.rmtree(tmp_path / "store")
    with pytest.raises(LmfmriError, match="A node cannot see"):
        store.require_reachable()


def test_a_stored_sweep_of_this_format_still_opens_and_resumes(tmp_path):
    """The fixture is a simulated study and its store. Never regenerate it for the same format."""
    shutil.unpack_archive(Path(__file__).with_name("store_format_3.zip"), tmp_path)
    assert set(api.status(tmp_path).values()) == {"done"}

    def computed():
        return {
            file
            for kind in ("design", "subject")
            for file in (tmp_path / "store" / kind).rglob("*")
        }

    before = computed()
    (result,) = api.score(tmp_path / "study/study.yaml", "word-rate", tmp_path)
    assert result.brain_score == pytest.approx(0.3384104, abs=1e-6)
    assert computed() == before
    assert (tmp_path / "report.html").is_file()


def test_two_tasks_that_borrow_one_folder_from_a_bucket_each_keep_it(aws, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("lmfmri.store.places._CHUNK_BYTES", 1000)
    aws.client("s3").create_bucket(Bucket="borrowed")
    store, data = Store("s3://borrowed/store"), bytes(range(251)) * 30
    with store.publish("input/a") as draft:
        (draft / "config.json").write_bytes(data)
    with store.borrow("input/a") as first:
        with store.borrow("input/a") as second:
            assert (second / "config.json").read_bytes() == data
        assert (first / "config.json").read_bytes() == data
    assert not list(tmp_path.rglob("config.json"))
