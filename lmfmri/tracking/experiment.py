"""A sweep's experiment in MLflow, whose runs are only ever added to.

MLflow cannot change a parameter or a point, and doubles a point that is logged again. So each write
first finds out what a run has, and a run that contradicts its record is replaced by a new one.
"""

import json
import math
import time
from typing import Any

from lmfmri.results.records import holds_numbers
from lmfmri.tracking.database import STORE_TAG, VIEW_TAG
from lmfmri.tracking.runs import RunRecord

FAILURE_TAG = "failure"
UPLOADED_TAG = "lmfmri.report"  # the report whose files a server has
_MODEL, _IDENTITY = "lmfmri.model", "lmfmri.identity"
_CONTENT = "lmfmri.content"  # the digest of the whole record, once that is logged
_NAME = "lmfmri.name"  # the name that lmfmri last gave a run; any other is the user's

_COLUMNS = [
    *(f"metrics.`{name}`" for name in ("perplexity", "brain_score", "gain", "elpd_loo")),
    *(f"tags.`{name}`" for name in ("data", "vs_best")),
]
# The saved view. Its metrics fit on 1,440 pixels, even beside the panel that MLflow opens at first.
_VIEW_STATE = {
    "orderByKey": "metrics.`brain_score`",
    "orderByAsc": False,
    "selectedColumns": _COLUMNS,
    "columnOrder": [*_COLUMNS, "duration"],
}


class Experiment:
    """The runs that one store has in the experiment of that name, which is made if need be."""

    def __init__(self, client: Any, name: str, store_id: str, location: str | None) -> None:
        self._client, self._store_id, view = client, store_id, json.dumps(_VIEW_STATE)
        if (found := client.get_experiment_by_name(name)) is None:
            tags = {"mlflow.experimentKind": "custom_model_development", VIEW_TAG: view}
            self.id = str(client.create_experiment(name, location, tags))
        else:
            self.id = str(found.experiment_id)
            if found.lifecycle_stage == "deleted":
                client.restore_experiment(self.id)
            if found.tags.get(VIEW_TAG) != view:
                client.set_experiment_tag(self.id, VIEW_TAG, view)

    def runs(self, model: str | None = None) -> list[Any]:
        """Return the store's runs, or one model's, the oldest first."""
        ours = f"tags.`{STORE_TAG}` = '{self._store_id}'"
        found = self._client.search_runs([self.id], ours, max_results=50_000)[::-1]
        return [run for run in found if model in (None, run.data.tags[_MODEL])]

    def end_running(self, status: str) -> None:
        for run in self.runs():
            if run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, status)

    def find_or_create(self, record: RunRecord) -> str:
        """Return the id of the run of a model that has no result yet."""
        same = [
            run for run in self.runs(record.name) if run.data.tags.get(_IDENTITY) == record.identity
        ]
        return str((same[-1] if same else self._create(record, [])).info.run_id)

    def update(self, run_id: str, record: RunRecord, failure: str | None) -> None:
        """Add what a run lacks of an unfinished record, and mark it as running or as failed."""
        client = self._client
        run = client.get_run(run_id)
        points, params, _ = self._compare(run, record)
        if (points or params) and _CONTENT in run.data.tags:
            client.delete_tag(run_id, _CONTENT)
        self._log(run_id, points, params)
        self._set_state(run, "FAILED" if failure else "RUNNING", failure)

    def finish(self, records: list[RunRecord]) -> list[tuple[RunRecord, Any]]:
        """Give each whole record its finished run, and return the pairs. The latest come first."""
        found = self.runs()
        whole = {run.data.tags.get(_CONTENT): run for run in found}
        logged = [(record, whole[record.digest]) for record in records if record.digest in whole]
        matched = {run.info.run_id for _, run in logged}
        spare: dict[str, list[Any]] = {record.name: [] for record in records}
        for run in found:
            if run.info.run_id not in matched and run.data.tags[_MODEL] in spare:
                spare[run.data.tags[_MODEL]].append(run)
        for record in [record for record in records if record.digest not in whole]:
            own = [run for run in spare[record.name] if _is_of(run, record)]
            spare[record.name] = [run for run in spare[record.name] if run not in own]
            logged.append((record, self._complete(record, own)))
        for record, run in logged:
            self._set_state(run, "FINISHED", None)
            self._label(run, record.folder)
            if not record.tags.items() <= run.data.tags.items():
                self._log(run.info.run_id, [], {}, record.tags)
        latest = {record.name for record in records if not record.folder}
        for name, others in spare.items():
            for run in others:
                if name in latest or _CONTENT in run.data.tags:
                    self._label(run, "earlier")
        return logged

    def _complete(self, record: RunRecord, own: list[Any]) -> Any:
        """Add to the record's run or, if that cannot be, make one that inherits its tags."""
        run, agrees = own[0] if len(own) == 1 else None, False
        if run:
            points, params, agrees = self._compare(run, record)
        if not (run and agrees):
            run = self._create(record, own)
            points, params, _ = self._compare(run, record)
            for old in own:
                self._client.set_terminated(old.info.run_id)
                self._client.delete_run(old.info.run_id)
        self._log(run.info.run_id, points, params)
        tags = {_IDENTITY: record.identity, _CONTENT: record.digest}
        if record.simulated:
            tags["data"] = "simulated"
        self._log(run.info.run_id, [], {}, tags)  # last, so that an interrupted one is done again
        return run

    def _create(self, record: RunRecord, replaced: list[Any]) -> Any:
        tags = {"data": "simulated" if record.simulated else "real", "mlflow.runName": record.name}
        for old in reversed(replaced):
            tags |= {k: v for k, v in old.data.tags.items() if k not in (UPLOADED_TAG, _CONTENT)}
        tags |= {STORE_TAG: self._store_id, _MODEL: record.name, _IDENTITY: record.identity}
        return self._client.create_run(self.id, tags=tags)

    def _compare(
        self, run: Any, record: RunRecord
    ) -> tuple[list[tuple[str, int, float]], dict[str, str], bool]:
        """Return the points and parameters that a run lacks, and whether the rest agree."""
        wanted = {name: str(value) for name, value in record.params.items()}
        params = {name: value for name, value in wanted.items() if name not in run.data.params}
        agrees = all(run.data.params.get(name, value) == value for name, value in wanted.items())
        points = []
        for name, series in record.series.items():
            own = {step: value for step, value in series if math.isfinite(value)}
            history = (
                self._client.get_metric_history(run.info.run_id, name)
                if name in run.data.metrics
                else []
            )
            logged = {point.step: point.value for point in history}
            agrees = agrees and holds_numbers(own, logged)
            points += [(name, step, value) for step, value in own.items() if step not in logged]
        return points, params, agrees

    def _log(
        self,
        run_id: str,
        points: list[tuple[str, int, float]],
        params: dict[str, str],
        tags: dict[str, str] | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        metrics = [Metric(name, value, now, step) for name, step, value in points]
        labels = [RunTag(*pair) for pair in (tags or {}).items()]
        self._client.log_batch(run_id, metrics, [Param(*pair) for pair in params.items()], labels)

    def _set_state(self, run: Any, status: str, failure: str | None) -> None:
        client, run_id = self._client, run.info.run_id
        if failure:
            client.set_tag(run_id, FAILURE_TAG, failure[:5000])
        elif FAILURE_TAG in run.data.tags:
            client.delete_tag(run_id, FAILURE_TAG)
        if run.info.status != status:
            set_status = client.update_run if status == "RUNNING" else client.set_terminated
            set_status(run_id, status)

    def _label(self, run: Any, folder: str) -> None:
        """Name an earlier result's run after its folder, unless the user has renamed it."""
        model = run.data.tags[_MODEL]
        given, wanted = run.data.tags.get(_NAME, model), f"{model} ({folder})" if folder else model
        if given != wanted:
            if run.info.run_name == given:
                self._client.update_run(run.info.run_id, name=wanted)
            self._client.set_tag(run.info.run_id, _NAME, wanted)


def _is_of(run: Any, record: RunRecord) -> bool:
    """Whether a run holds an earlier state of this result."""
    if _CONTENT in run.data.tags:
        return record.continues(run.data.metrics)
    return bool(run.data.tags.get(_IDENTITY) == record.identity)
