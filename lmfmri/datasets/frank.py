"""The ERP data of Frank, Otten, Galli and Vigliocco (2015), from their journal's archive."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from lmfmri.datasets.download import Remote, download_all
from lmfmri.drafts import replacing
from lmfmri.erp.trials.frank import FRANK_FILE, read_frank
from lmfmri.errors import InputError, LmfmriError
from lmfmri.terminal import note

_HOST = "https://ars.els-cdn.com"
_ARCHIVE = "content/image/1-s2.0-S0093934X15001182-mmc1.zip"


def fetch_frank(folder: Path, mirror: str | None) -> Path:
    """Return the .mat file. A long table of the same trials, and the sentences, lie beside it."""
    mat, archive = folder / FRANK_FILE, folder / "frank2015.zip"
    if not mat.exists():
        remote = Remote(f"{(mirror or _HOST).rstrip('/')}/{_ARCHIVE}", archive.name)
        credit = "It names no licence; cite Frank et al. (2015), Brain and Language 140."
        was_there = archive.exists()
        download_all("frank2015", [remote], folder, credit)
        try:
            with zipfile.ZipFile(archive) as opened, replacing(mat) as draft:
                (member,) = (n for n in opened.namelist() if PurePosixPath(n).name == FRANK_FILE)
                with opened.open(member) as source, draft.open("wb") as target:
                    shutil.copyfileobj(source, target)
        except zipfile.BadZipFile, ValueError:
            if was_there:
                raise InputError(f"{archive} does not hold {FRANK_FILE}. Move it away.") from None
            archive.unlink()
            raise LmfmriError(f"{remote.url} is not a zip file that holds {FRANK_FILE}.") from None
    raw = read_frank(mat)
    if not (table := folder / "trials.parquet").exists():
        with replacing(table) as draft:
            raw.roles.join(raw.numbers.drop(columns="position")).to_parquet(draft)
    if not (text := folder / "sentences.txt").exists():
        with replacing(text) as draft:
            draft.write_text("\n".join(raw.roles["sentence"].unique()) + "\n", encoding="utf-8")
    note(f"The trials are {mat} and, as a long table, {table}.")
    return mat
