import io

import pyarrow
import pyarrow.parquet
import pytest
from builders import lmfmri

from lmfmri import api
from lmfmri.corpus.documents import list_files, read_documents
from lmfmri.datasets.download import Remote, download, download_all
from lmfmri.errors import LmfmriError


def parquet(texts):
    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), out := io.BytesIO())
    return out.getvalue()


def documents(folder):
    return [text for file in list_files(folder) for text in read_documents(file) if text]


def test_a_broken_download_resumes_and_is_never_taken_as_whole(server, tmp_path, rng):
    server.files["/a"], server.limit = rng.bytes(10 * 2**16), 2**16
    with pytest.raises(LmfmriError, match="again to resume"):
        download(f"{server.url}/a", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    server.limit = None
    download(f"{server.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == server.files["/a"]
    assert [start // 2**16 for _, start in server.log] == [0, 1, 2, 3, 4]
    assert [file.name for file in tmp_path.iterdir()] == ["a"]


def test_a_file_that_changed_meanwhile_is_fetched_afresh(server, tmp_path, rng):
    server.files["/a"], server.limit = rng.bytes(10 * 2**16), 2**16
    with pytest.raises(LmfmriError):
        download(f"{server.url}/a", tmp_path / "a")
    server.files["/a"], server.limit = rng.bytes(10 * 2**16), None
    download(f"{server.url}/a", tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == server.files["/a"]


def test_a_busy_server_is_waited_for_and_a_forbidden_file_blocks_no_other(server, tmp_path):
    names = [f"{n}.txt" for n in range(9)]
    server.files = {f"/{name}": name.encode() for name in names}
    server.errors = {"/0.txt": [403], "/1.txt": [429, 503]}
    files = [Remote(f"{server.url}/{name}", name) for name in names]
    with pytest.raises(LmfmriError, match=r"1 of a's 9 files .*0.txt is not available \(403"):
        download_all("a", files, tmp_path, "")
    assert sorted(file.name for file in tmp_path.iterdir()) == names[1:]


def test_a_wrong_checksum_leaves_no_file(server, tmp_path):
    server.files["/a"] = b"spoiled"
    with pytest.raises(LmfmriError, match="checksum"):
        download(f"{server.url}/a", tmp_path / "a", md5="0" * 32)
    assert not list(tmp_path.iterdir())


def test_gutenberg_takes_english_books_and_a_larger_size_only_adds(server, tmp_path):
    rows = [f'{n},Text,2000-01-01,"A,\nB",en' for n in range(1, 9)]
    rows += ["9,Text,2000-01-01,T,fr", "10,Sound,2000-01-01,T,en"]
    catalogue = "\n".join(["Text#,Type,Issued,Title,Language", *rows])
    server.files["/cache/epub/feeds/pg_catalog.csv"] = catalogue.encode()
    for n in range(2, 11):
        server.files[f"/cache/epub/{n}/pg{n}.txt"] = f"book {n}".ljust(1000).encode()
    api.fetch("gutenberg", tmp_path, size_mb=0.0025, mirror=server.url)
    assert len(documents(tmp_path)) == 3
    api.fetch("gutenberg", tmp_path, mirror=server.url)
    assert documents(tmp_path) == [f"book {n}" for n in range(2, 9)]
    assert len(server.log) == len(set(server.log))


def test_wikipedia_from_the_command_line(server, tmp_path):
    home = "/datasets/wikimedia/wikipedia/resolve/main/20231101.en"
    server.files[f"{home}/train-00000-of-00041.parquet"] = parquet(["One.", "Two."])
    done = lmfmri("fetch", "wikipedia", "--size-mb", 1e-4, "--mirror", server.url, cwd=tmp_path)
    assert "CC BY-SA" in done.stderr.splitlines()[0]
    assert documents(tmp_path / "data/wikipedia") == ["One.", "Two."]


def test_wikitext_rows_become_articles(server, tmp_path):
    home = "/datasets/Salesforce/wikitext/resolve/main/wikitext-2-raw-v1"
    lines = ["", " = A = \n", " well @-@ known \n", " = = Part = = \n", "", " = B = \n", " b \n"]
    for split in ("train", "validation", "test"):
        server.files[f"{home}/{split}-00000-of-00001.parquet"] = parquet(lines)
    api.fetch("wikitext2", tmp_path, mirror=server.url)
    assert documents(tmp_path) == ["= A = well-known = = Part = =", "= B = b"] * 3
    (tmp_path / "train.txt").write_text("mine")
    with pytest.raises(LmfmriError, match=r"train\.txt has other content"):
        api.fetch("wikitext2", tmp_path, mirror=server.url)
    assert (tmp_path / "train.txt").read_text() == "mine"


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    with pytest.raises(LmfmriError, match=r"Try .*gutenberg"):
        api.fetch("gutenburg", tmp_path)
