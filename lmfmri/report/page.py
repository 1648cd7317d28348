"""A self-contained HTML page, whose figures and tables are also written as files."""

import base64
import io
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas
from matplotlib.figure import Figure
from PIL import Image

from lmfmri.outputs import as_text
from lmfmri.report.figures.charts import WIDTH
from lmfmri.report.titles import TITLES
from lmfmri.results import Results

_DPI = 300
_TITLE_INCHES, _LABEL_INCHES = 0.22, 0.1
_FORMATS = {
    "layers": ".0f",
    "perplexity": ",.1f",
    "corpus_mb": ",.1f",
    "bits_per_byte": ".3f",
    "share_of_ceiling": ".0%",
    **dict.fromkeys(("elpd", "se", "elpd_diff", "dse"), ",.1f"),
    **dict.fromkeys(("p_score", "p_gain", "p", "p_corrected", "gain_p"), ".2g"),
    "max_rhat": ".3f",
    "min_ess": ",.0f",
    "max_pareto_k": ".2f",
}
_HEADINGS = {"low": "95% from", "high": "to", "corpus_mb": "MB", "mean_r": "mean R"}
_HEADINGS |= {
    "p_score": "p",
    "p_gain": "p",
    "gain_p": "p",
    "p_corrected": "corrected p",
    "gain_difference": "in gain",
    "gain_low": "95% from",
    "gain_high": "to",
    "brain_score_sd": "SD",
    "gain_sd": "SD",
    "max_rhat": "R-hat",
    "min_ess": "ESS",
    "max_pareto_k": "largest k",
    "n_high_k": "high k",
}


@dataclass
class Page:
    """A report in the making. `figures` has the models in each PNG; `links`, earlier reports."""

    out: Path
    results: Results
    intervals: str = ""  # what captions say of them
    summaries: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    sections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[Path, list[str]] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    _simulated: list[bool] = field(default_factory=list)

    def begin(self, *, simulated: bool) -> None:
        """Start on the figures and tables of one data set."""
        self._simulated.append(simulated)

    def figure(
        self, section: str, name: str, figure: Figure | None, caption: str, models: list[str]
    ) -> None:
        if figure is None:
            return
        png, pdf = (self.out / "figures" / f"{name}.{ending}" for ending in ("png", "pdf"))
        self.save_figure(png, figure, models)
        figure.set_layout_engine("none")  # it is laid out by now, and that takes half the time
        figure.savefig(pdf, dpi=_DPI, metadata={"CreationDate": None})  # the same bytes each time
        item = {"png": _preview(png), "inches": figure.get_figwidth()}
        self._add(section, item, caption, [pdf, png])

    def save_figure(self, png: Path, figure: Figure, models: list[str]) -> None:
        """Write a figure without putting it on the page."""
        width, height = figure.get_size_inches()
        engine: Any = figure.get_layout_engine()
        if engine:  # the others have left room for the title and the label
            figure.set_figheight(height := height + _TITLE_INCHES)
            foot, head = _LABEL_INCHES / height, _TITLE_INCHES / height
            engine.set(rect=(0, foot, 1, 1 - foot - head))
            if width < WIDTH:  # its ticks change with the layout, and may push a label out
                engine.execute(figure)
        figure.text(0.05 / width, 1 - 0.05 / height, TITLES[png.stem], va="top", size=10)
        if self._simulated[-1]:
            figure.text(
                0.997, 0.003, "SIMULATED DATA", ha="right", va="bottom", color="0.45", size=6
            )
        png.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(png, dpi=_DPI, pil_kwargs={"compress_level": 3})
        self.figures[png] = models

    def table(self, section: str, name: str, caption: str, *, digits: int = 4) -> None:
        """Show one of the results' tables, if it has rows."""
        if (table := self.save_table(name)).empty:
            return
        table = table.drop(columns=["voxel_set", "simulated"], errors="ignore")
        if name.startswith("erp_"):  # there, it is the ERP model that the caption names
            table = table.drop(columns="model", errors="ignore")
        cells = {key: [_cell(key, value, digits) for value in table[key].tolist()] for key in table}
        keys = [key for key in cells if any(cells[key])]
        if name == "models":  # so that a narrow screen shows the scores
            keys.sort(key=lambda key: key not in ("model", "brain_score", "low", "high"))
        item = {
            "headings": [_HEADINGS.get(key, key.replace("_", " ")) for key in keys],
            "is_text": [any(isinstance(value, str) for value in table[key]) for key in keys],
            "rows": list(zip(*(cells[key] for key in keys), strict=True)),
        }
        self._add(section, item, caption, self._table_files(name))

    def save_table(self, name: str) -> pandas.DataFrame:
        """Write a table that has rows as Parquet and CSV, without putting it on the page."""
        if not (table := self.results.table(name)).empty:
            (folder := self.out / "tables").mkdir(exist_ok=True)
            table.to_parquet(folder / f"{name}.parquet", index=False)
            safe = table.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
            safe.to_csv(folder / f"{name}.csv", index=False)
            self.tables[name] = self._relative(self._table_files(name))
        return table

    def save(self, name: str) -> None:
        loader = jinja2.PackageLoader("lmfmri.report")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        template = environment.get_template("page.html.jinja")
        text = template.render(vars(self), name=name, simulated=self._simulated)
        (self.out / "report.html").write_text(text, encoding="utf-8")

    def _add(self, section: str, item: dict[str, Any], caption: str, files: list[Path]) -> None:
        labels = {"caption": caption, "files": self._relative(files)}
        self.sections.setdefault(section, []).append(item | labels)

    def _table_files(self, name: str) -> list[Path]:
        return [self.out / "tables" / f"{name}.{ending}" for ending in ("csv", "parquet")]

    def _relative(self, files: list[Path]) -> list[str]:
        return [file.relative_to(self.out).as_posix() for file in files]


def _preview(png: Path) -> str:
    """Return a figure at half its resolution, which is enough for a screen, as base64."""
    with Image.open(png) as image, io.BytesIO() as small:
        image.convert("RGB").reduce(2).save(small, "png", compress_level=3)
        return base64.b64encode(small.getvalue()).decode()


def _cell(key: str, value: Any, digits: int) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else ""
    if isinstance(value, str):
        return value
    return format(value, _FORMATS.get(key, f".{digits}f" if isinstance(value, float) else ","))
