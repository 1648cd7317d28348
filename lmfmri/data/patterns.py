"""File names with fields, such as sub-{subject}_run-{run}.nii.gz, and the files that match them."""

import glob
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path

from lmfmri.data.study_file import StudyFile, locate
from lmfmri.errors import InputError


def match_pattern(
    study: Path, key: str, given: str, needed: str, optional: str = ""
) -> list[tuple[dict[str, str], Path]]:
    """Return the files that the study's `key` names, each with the values of its fields.

    `needed` and `optional` are names of fields, separated by spaces.
    """
    parts = re.split(r"\{(\w*)\}", str(Path(given).expanduser()))
    literals, fields = parts[::2], parts[1::2]
    if not set(needed.split()) <= set(fields) <= {*needed.split(), optional}:
        must = " and ".join(f"{{{name}}}" for name in needed.split())
        may = f", may hold {{{optional}}}," if optional else ""
        columns = " To name columns, give a list." if key == "confounds" else ""
        raise InputError(f"{study}: {key} must hold {must}{may} and no other field.{columns}")
    pattern = re.escape(literals[0])
    for index, (field, literal) in enumerate(zip(fields, literals[1:], strict=True)):
        value = r"\d+" if field == "run" else "[^/]+?"
        pattern += f"(?P={field})" if field in fields[:index] else f"(?P<{field}>{value})"
        pattern += re.escape(literal)
    names = glob.glob("*".join(map(glob.escape, literals)), root_dir=study.parent)
    matches = filter(None, (re.fullmatch(pattern, name) for name in sorted(names)))
    if not (found := [(match.groupdict(), locate(study, match[0])) for match in matches]):
        raise InputError(f"{study}: no file matches {key}: {study.parent / given}")
    return found


def files_by_run(study: Path, key: str, given: str) -> dict[str, dict[str, Path]]:
    """Return each subject's files in the order of their run numbers, by the name of the run."""
    found: dict[str, dict[int, Path]] = defaultdict(dict)
    for fields, file in match_pattern(study, key, given, "subject", "run"):
        if (other := found[fields["subject"]].setdefault(int(fields.get("run", 0)), file)) != file:
            raise InputError(f"{file} and {other} have the same run number.")
    return {name: {f"run-{n}": runs[n] for n in sorted(runs)} for name, runs in found.items()}


def fill(pattern: str, fields: Mapping[str, str]) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), pattern)


def chosen_subjects(study: Path, entry: StudyFile, found: Collection[str]) -> list[str]:
    """Return the subjects that the study lists, or else all that were found."""
    wanted = entry.subjects or sorted(found)
    names = [name if name in found else name.removeprefix("sub-") for name in wanted]
    if unknown := [name for name in names if name not in found]:
        raise InputError(f"{study} lists the subject {unknown[0]}, who has no files.")
    return list(dict.fromkeys(names))
