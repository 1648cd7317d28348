"""The report's controls: gains, seeds, layers, partitions and single subjects' maps."""

import numpy as np

from lmfmri.report import charts, tables
from lmfmri.report.analysis import Analysis
from lmfmri.report.files import folder_name
from lmfmri.report.group_maps import GroupMaps
from lmfmri.report.methods import INTERVALS, SHIFTS
from lmfmri.report.page import Page
from lmfmri.report.results import Result
from lmfmri.stats.group import Array, mean_of_known
from lmfmri.store import Store

_MAX_DEPTH_CURVES = 24


class ControlContents:
    def __init__(
        self, page: Page, store: Store, maps: GroupMaps, analysis: Analysis, results: list[Result]
    ) -> None:
        self._page, self._store, self._maps = page, store, maps
        self._analysis, self._results = analysis, {result.model: result for result in results}
        self._inside = store.read_arrays(analysis.voxels, "overall")["overall"]

    def gains(self) -> None:
        page, results, voxel_set = self._page, self._results, self._analysis.voxel_set
        caption = "The mean and standard deviation over seeds."
        rows = tables.seed_rows(list(results.values()))
        page.table("Scores", "seeds", rows, caption, voxel_set=voxel_set)
        if not (rows := tables.gain_rows(list(results.values()))):
            return
        section, names = "Gain over nuisance", [row["model"] for row in rows]
        drawn = [results[name] for name in names[: charts.MAX_ROWS]]
        caption = f"What each model adds to the nuisance model, in each subject. {INTERVALS}"
        figure = charts.by_subject(drawn, "gain", "Gain over the nuisance model (R)", {})
        page.figure(section, "gains", figure, caption, names)
        caption = f"The baseline is the nuisance model alone. {INTERVALS} {SHIFTS}"
        page.table(section, "gains", rows, caption, voxel_set=voxel_set)
        shown = {}
        for name in names:
            gain = mean_of_known(self._maps.by_subject(name, "gain_r"))
            self._maps.write(f"{folder_name(name)}/mean_gain", gain)
            shown[name] = (gain, self._inside & np.isfinite(gain))
        caption = "The mean gain in the voxel set, not tested."
        self._maps.draw(page, section, "mean_gain", shown, caption, names, signed=True)

    def rest(self) -> None:
        self._layers()
        self._partitions()
        self._subject_maps()

    def _read(self, kind: str) -> dict[str, dict[str, Array]]:
        keys = {name: r.summaries[kind] for name, r in self._results.items() if kind in r.summaries}
        return {
            name: found for name, key in keys.items() if (found := self._store.read_arrays(key))
        }

    def _layers(self) -> None:
        if not (layers := self._read("layers")):
            return
        page, section, names = self._page, "Layers", list(layers)
        curves = [(self._results[name], layers[name]["scores"]) for name in names]
        caption = f"Each layer alone; 0 is the embedding. Each dashed line is one seed. {INTERVALS}"
        figure = charts.depth_curves(curves[:_MAX_DEPTH_CURVES])
        page.figure(section, "layers", figure, caption, names)
        caption = f"“Best” gives each voxel the layer that its inner folds chose. {INTERVALS}"
        rows = tables.layer_rows(layers)
        page.table(section, "layers", rows, caption, voxel_set=self._analysis.voxel_set)
        shown = {}
        for name, found in layers.items():
            self._maps.write(f"{folder_name(name)}/best_layer", best := found["best_layer"])
            shown[name] = (best / (len(found["scores"]) - 1), self._inside & np.isfinite(best))
        caption = "The layer that the group's inner folds chose most often, in the voxel set."
        self._maps.draw(page, section, "best_layer", shown, caption, names, label="Relative depth")

    def _partitions(self) -> None:
        section, rows, shown, names = "Variance partitions", [], {}, list[str]()
        for first, second, key in self._analysis.partitions:
            found, names = self._store.read_arrays(key), [*names, first, second]
            rows += (own := tables.partition_rows(first, second, found))
            for part, row in zip(("unique_first", "unique_second", "shared"), own, strict=True):
                mean, folder = mean_of_known(found[part]), folder_name(f"{first}_and_{second}")
                self._maps.write(f"partitions/{folder}/{part}", mean)
                shown[f"{first} and {second}: {row['part']}"] = (mean, self._inside & (mean > 0))
        caption = f"Explained variance, as R |R|. {INTERVALS}"
        self._page.table(section, "partitions", rows, caption, voxel_set=self._analysis.voxel_set)
        caption = "Explained variance in the voxel set, where it is above zero; not tested."
        self._maps.draw(self._page, section, "partitions", shown, caption, names, label="R |R|")

    def _subject_maps(self) -> None:
        section, level, rows, shown = "Single subjects", self._analysis.statistics.level, [], {}
        for name, found in (tested := self._read("subject_maps")).items():
            maps = zip(self._results[name].subjects, self._maps.by_subject(name), strict=True)
            for (row, r), q in zip(maps, found["q"], strict=True):
                folder = f"{folder_name(name)}/subjects/{folder_name(row['subject'])}"
                self._maps.write(f"{folder}/r", r)
                self._maps.write(f"{folder}/q", q)
                shown[f"{name}, subject {row['subject']}"] = (r, q <= level)
                counts = {
                    "voxels": int(np.isfinite(q).sum()),
                    "significant": int((q <= level).sum()),
                }
                rows.append({"model": name, "subject": row["subject"], **counts})
        caption = f"By block permutation, at a false discovery rate of {level:g}."
        self._page.table(section, "subject_maps", rows, caption, voxel_set="all")
        self._maps.draw(self._page, section, "subject_maps", shown, caption, list(tested))
