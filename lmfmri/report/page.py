"""A self-contained HTML page, whose figures and tables are also written as files."""

import base64
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from lmfmri.report.files import write_parquet
from lmfmri.report.tables import Rows

_DPI = 200
_FORMATS = {
    "perplexity": ",.1f",
    "corpus_mb": ",.1f",
    "bits_per_byte": ".3f",
    "share_of_ceiling": ".0%",
    **dict.fromkeys(("elpd", "se", "elpd_diff", "dse"), ",.1f"),
    **dict.fromkeys(("p_score", "p_gain"), ".2g"),
    "max_rhat": ".3f",
    "min_ess": ",.0f",
    "max_pareto_k": ".2f",
}
_HEADINGS = {"low": "95% from", "high": "to", "corpus_mb": "MB", "mean_r": "mean R"}
_HEADINGS |= {
    "p_score": "p",
    "p_gain": "p",
    "brain_score_sd": "SD",
    "gain_sd": "SD",
    "max_rhat": "R-hat",
    "min_ess": "ESS",
    "max_pareto_k": "largest k",
    "n_high_k": "high k",
}


@dataclass
class Page:
    """`figures` gives the models in each PNG file, and `links` names the earlier reports."""

    out: Path
    summaries: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    hashes: dict[str, str] = field(default_factory=dict)
    sections: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[Path, list[str]] = field(default_factory=dict)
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
        if self._simulated[-1]:
            figure.text(
                0.997, 0.003, "SIMULATED DATA", ha="right", va="bottom", color="0.45", size=6
            )
        (self.out / "figures").mkdir(exist_ok=True)
        png, pdf = (self.out / "figures" / f"{name}.{ending}" for ending in ("png", "pdf"))
        figure.savefig(png, dpi=_DPI)
        figure.savefig(pdf, dpi=_DPI, metadata={"CreationDate": None})  # the same bytes each time
        self.figures[png] = models
        item = {"png": base64.b64encode(png.read_bytes()).decode(), "inches": figure.get_figwidth()}
        self._add(section, item, caption, pdf)

    def table(
        self, section: str, name: str, rows: Rows, caption: str, *, digits: int = 4, **labels: str
    ) -> None:
        if not rows:
            return
        path = self.out / "tables" / f"{name}.parquet"
        write_parquet(path, [row | labels | {"simulated": self._simulated[-1]} for row in rows])
        cells = [{key: _cell(key, value, digits) for key, value in row.items()} for row in rows]
        keys = [key for key in rows[0] if any(row[key] for row in cells)]
        item = {
            "headings": [_HEADINGS.get(key, key.replace("_", " ")) for key in keys],
            "is_text": [any(isinstance(row[key], str) for row in rows) for key in keys],
            "rows": [[row[key] for key in keys] for row in cells],
        }
        self._add(section, item, caption, path)

    def save(self, name: str) -> None:
        loader = jinja2.PackageLoader("lmfmri.report", "")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        template = environment.get_template("page.html.jinja")
        text = template.render(vars(self), name=name, simulated=self._simulated)
        (self.out / "report.html").write_text(text, encoding="utf-8")

    def _add(self, section: str, item: dict[str, Any], caption: str, file: Path) -> None:
        labels = {"caption": caption, "file": file.relative_to(self.out).as_posix()}
        self.sections.setdefault(section, []).append(item | labels)


def _cell(key: str, value: Any, digits: int) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" * value
    if isinstance(value, str):
        return value
    return format(value, _FORMATS.get(key, f".{digits}f" if isinstance(value, float) else ","))
