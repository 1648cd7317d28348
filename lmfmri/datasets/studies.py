"""Public fMRI studies, fetched into a folder with a ready `study.yaml`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from lmfmri.datasets.download import Remote, download_all, list_bucket
from lmfmri.errors import InputError
from lmfmri.terminal import note

LANGUAGES = {"english": "EN", "french": "FR", "chinese": "CN"}

_OPENNEURO = "https://s3.amazonaws.com"
_GITHUB = "https://raw.githubusercontent.com"
_AVERAGE = "chrplr/lpp_average_subject_en/36f44bea5fb14c0cdb194d3babfe0a3260f5959e"
_ONSETS = "AlexandrePsq/Information-Restricted-NLMs/f60e16a79b8c0ee6c0b6f64a940597c4aba96488"
_ALICE = "daandouwe/Thesis/ec54039b6ac5ad7bf8c81b91768108e5be5c1ce0/brain-data/syntax-in-rnng"

_LEBEL_TEST = "wheretheressmoke"
_SECTIONS = range(1, 10)
_ALICE_SUBJECTS = [18, 22, 23, 24, 26, 28, 30, 31, 33, *range(35, 54)]
_REGIONS = ["AG_TPJ", "BA44", "BA45", "BA47", "TP", "aSTS", "pSTS"]
_WORD_TABLE_MD5 = {
    "EN": "e157ef21efb92a887656eeba8004e569",
    "FR": "7e202a048bc9eee76c7c787d6e958218",
    "CN": "582aae73f8d10b9982362b99d7f55919",
}
_LPP_CREDIT = "The Little Prince corpus is CC0; cite Li et al. (2022), Scientific Data 9:530."


@dataclass(frozen=True)
class _Request:
    """What the user asked `fetch` for."""

    language: str
    subjects: Sequence[str]
    stories: Sequence[str]
    mirror: str | None

    def github(self, place: str, name: str) -> Remote:
        return Remote(f"{self.mirror or _GITHUB}/{quote(place)}", name)


@dataclass(frozen=True)
class _Dataset:
    """A public study's credit and files.

    `studies` are the contents of the YAML files to write, by name.
    """

    licence: str
    files: list[Remote]
    studies: dict[str, dict[str, Any]]


def fetch_study(
    name: str,
    folder: Path,
    language: str | None,
    subjects: Sequence[str] | None,
    mirror: str | None,
    stories: Sequence[str] | None = None,
) -> Path:
    """Download a study, and return its `study.yaml`. One that is already there is kept."""
    spoken = next(
        (
            n
            for n, code in LANGUAGES.items()
            if (language or "english").lower() in (n, code.lower())
        ),
        None,
    )
    if spoken is None or (name != "lpp" and spoken != "english"):
        raise InputError(
            f"{name} is not available in {language}; lpp is in {', '.join(LANGUAGES)}."
        )
    dataset = STUDIES[name](
        _Request(spoken, subjects or (), stories or (), mirror and mirror.rstrip("/"))
    )
    texts = {
        file: yaml.safe_dump(study, sort_keys=False) for file, study in dataset.studies.items()
    }
    download_all(name, dataset.files, folder, dataset.licence)
    written = []
    for file, text in texts.items():
        path = folder / file
        while path.exists() and path.read_bytes() != text.encode():
            note(f"{path} has other content, and was kept.")
            path = path.with_suffix(".new.yaml")
        path.write_text(text, encoding="utf-8")
        written.append(path)
    note(f"The study is {written[0]}.")
    return written[0]


def _lpp(request: _Request) -> _Dataset:
    code, bucket = LANGUAGES[request.language], f"{request.mirror or _OPENNEURO}/openneuro.org"
    by_subject: dict[str, list[Remote]] = {}
    for file in list_bucket(bucket, "ds003643/", f"derivatives/sub-{code}"):
        if match := re.fullmatch(r"derivatives/sub-(\w+)/func/[\w-]+_bold\.nii\.gz", file.name):
            by_subject.setdefault(match[1], []).append(file)
    files = [
        file for subject in _choose(by_subject, request.subjects) for file in by_subject[subject]
    ]

    table = f"annotation/{code}/lpp{code}_word_information.csv"
    files.append(Remote(f"{bucket}/ds003643/{table}", table, md5=_WORD_TABLE_MD5[code]))
    base = {"tr": 2.0, "bids": "derivatives", "entities": {"task": f"lpp{code}"}, "resample": 4}
    base["language"] = {"CN": "zh"}.get(code, code.lower())
    return _with_words(request, _LPP_CREDIT, files, base, table)


def _lpp_average(request: _Request) -> _Dataset:
    if request.subjects:
        raise InputError("lpp-average has one subject, the mean of 49.")
    table = "annotation/lppEN_word_information.csv"
    regions = {name: f"roi_masks/{name}.nii.gz" for name in _REGIONS}
    names = [f"bold/lpp_en_avg49ss_run{n}_bold.nii.gz" for n in _SECTIONS]
    files = [
        request.github(f"{_AVERAGE}/{n}", n)
        for n in [*names, "mask_lpp_en.nii.gz", *regions.values()]
    ]
    files.append(
        Remote(request.github(f"{_AVERAGE}/{table}", table).url, table, md5=_WORD_TABLE_MD5["EN"])
    )
    base = {"tr": 2.0, "bold": "bold/lpp_en_{subject}_run{run}_bold.nii.gz", "resample": 4}
    base |= {"mask": "mask_lpp_en.nii.gz", "regions": regions}
    licence = (
        f"{_LPP_CREDIT} The average and masks are Christophe Pallier's, with no licence stated."
    )
    return _with_words(request, licence, files, base, table)


def _with_words(
    request: _Request, licence: str, files: list[Remote], base: dict[str, Any], table: str
) -> _Dataset:
    """Add the paper's timings, which have punctuation, where they exist; and the corpus's own."""
    plain = base | {"runs": [{"words": table, "section": n} for n in _SECTIONS]}
    if request.language == "chinese":
        return _Dataset(licence, files, {"study.yaml": plain})
    names = [f"{request.language}/word+punctuation_run{n}.csv" for n in _SECTIONS]
    timings = [request.github(f"{_ONSETS}/data/onsets-offsets/{n}", f"onsets/{n}") for n in names]
    paper = base | {"runs": [{"words": file.name} for file in timings]}
    licence += " The timings with punctuation are Alexandre Pasquiou's, under Apache-2.0."
    return _Dataset(licence, files + timings, {"study.yaml": paper, "study_words.yaml": plain})


def _alice(request: _Request) -> _Dataset:
    subjects = _choose([f"s{number}" for number in _ALICE_SUBJECTS], request.subjects)
    places = {
        f"roi/{s}-timecourses.txt": f"alice_data_shared/10mm/{s}-timecourses.txt" for s in subjects
    }
    places["words.TextGrid"] = "alice_stim_shared/DownTheRabbitHoleFinal_exp120_pad_1.TextGrid"
    places["chapter1.txt"] = "alice/dev/alice.dev.txt"
    run = {"words": "words.TextGrid", "first_scan_at": 20.0}
    base = {"tr": 2.0, "bold": "roi/{subject}-timecourses.txt"}
    return _Dataset(
        "It is CC BY 4.0; cite Brennan, Stabler, Van Wagenen, Luh and Hale (2016), Brain and "
        "Language 157-158.",
        [request.github(f"{_ALICE}/{place}", name) for name, place in places.items()],
        {
            "study.yaml": base | {"runs": [run | {"text": "chapter1.txt"}]},
            "study_words.yaml": base | {"lowercase": True, "runs": [run]},
        },
    )


def _lebel(request: _Request) -> _Dataset:
    bucket = f"{request.mirror or _OPENNEURO}/openneuro.org"
    words, bold = "derivative/TextGrids/", "derivative/preprocessed_data/"
    timed = {Path(file.name).stem: file for file in list_bucket(bucket, "ds003020/", words)}
    heard: dict[str, dict[str, Remote]] = {}
    for file in list_bucket(bucket, "ds003020/", bold):
        if (match := re.fullmatch(rf"{bold}(\w+)/(\w+)\.hf5", file.name)) and match[2] in timed:
            heard.setdefault(match[1], {})[match[2]] = file
    subjects = _choose(heard, request.subjects)
    known = sorted({story for subject in subjects for story in heard[subject]})
    stories = {*_choose(known, request.stories, "story", "stories"), _LEBEL_TEST}
    if stories == {_LEBEL_TEST}:
        raise InputError(f"{_LEBEL_TEST} is the test story. Choose some others to train on.")
    files = [file for name in subjects for story, file in heard[name].items() if story in stories]
    study = {"tr": 2.0, "bold": bold + "{subject}/{story}.hf5", "words": words + "{story}.TextGrid"}
    return _Dataset(
        "It is CC0; cite LeBel et al. (2023), Scientific Data 10:555.",
        files + [timed[story] for story in sorted(stories)],
        {"study.yaml": study | {"first_scan_at": 10.0, "space": "subject", "test": [_LEBEL_TEST]}},
    )


def _choose(
    known: Any, wanted: Sequence[str], one: str = "subject", many: str = "subjects"
) -> list[str]:
    names = [name.removeprefix("sub-") for name in wanted] or list(known)
    if not names or any(name not in known for name in names):
        unknown = ", ".join(name for name in names if name not in known)
        raise InputError(f"There is no {one} {unknown}. The {many} are: {', '.join(known)}.")
    return list(dict.fromkeys(names))


STUDIES: dict[str, Callable[[_Request], _Dataset]] = {
    "lpp": _lpp,
    "lpp-average": _lpp_average,
    "alice": _alice,
    "lebel": _lebel,
}
