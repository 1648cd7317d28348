import os

import numpy as np
import pytest

from lmfmri.errors import InputError
from lmfmri.store import Store, folder, make_key


def test_an_interrupted_write_leaves_nothing(tmp_path):
    store = Store(tmp_path)

    def interrupted():
        with store.publish("design/a") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not store.has("design/a")
    assert store.keys("drafts") == []
    store.write_arrays("design/a", {"x": np.arange(3)})
    assert Store(tmp_path).read_arrays("design/a")["x"].tolist() == [0, 1, 2]


def test_keys_follow_content_and_not_its_order():
    assert make_key("shard", a=1, b=2) == make_key("shard", b=2, a=1) != make_key("shard", a=2, b=1)


def test_an_edit_that_keeps_size_and_date_changes_the_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "_SETTLED_SECONDS", -1)
    store, file = Store(tmp_path / "store"), tmp_path / "bold"
    file.write_bytes(b"a" * 2**21)
    before, stat = store.fingerprint([file]), file.stat()
    assert len(store.keys("files")) == 1
    while file.stat().st_ctime_ns == stat.st_ctime_ns:
        file.write_bytes(b"b" * 2**21)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert store.fingerprint([file]) != before


def test_a_newer_format_is_refused(tmp_path):
    Store(tmp_path).write_json("format.json", {"version": folder.FORMAT_VERSION + 1})
    with pytest.raises(InputError, match="Upgrade lmfmri"):
        Store(tmp_path)
