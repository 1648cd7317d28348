"""Early stopping by ASHA, among trials whose validation losses can be compared."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from lmfmri.store import Store
from lmfmri.training.job import Job, decision_steps


class GroupedAsha(FIFOScheduler):
    """One ASHA for each search, family and tokenizer: a GloVe cost says nothing about a BERT loss.

    Each begins with the losses that its jobs have stored, so a later run judges against them too.
    """

    def __init__(self, store: Store, jobs: Sequence[Job]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._store, self._jobs = store, {job.key: job for job in jobs}
        rungs: dict[str, Any] = {"time_attr": "percent", "grace_period": 25, "reduction_factor": 2}
        asha = partial(ASHAScheduler, metric="validation_loss", mode="min", **rungs)
        self._schedulers: dict[tuple[str | None, ...], Any] = defaultdict(asha)
        self._judged: set[tuple[str, int]] = set()
        for job in self._jobs.values():
            self._scheduler(job).on_trial_add(None, SimpleNamespace(trial_id=job.key))
            for step, loss in job.read_history(store).curves["validation_loss"]:
                self._judge(job, step, loss)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Mark a stop in the history, for the trial to obey. Tune would not let its team leave."""
        job = self._jobs.get(trial.config["key"])
        if job and "step" in result and self._judge(job, result["step"], result["validation_loss"]):
            history = replace(job.read_history(self._store), stopped_at=result["step"])
            job.write_history(self._store, history)
        return self.CONTINUE

    def _judge(self, job: Job, step: int, loss: float) -> bool:
        """Record a loss, if its step is one of decision, and return whether the job should stop."""
        n_steps = job.n_steps(self._store)
        if step not in decision_steps(n_steps) or (job.key, step) in self._judged:
            return False
        self._judged.add((job.key, step))
        result = {"percent": 100 * step / n_steps, "validation_loss": loss}
        trial = SimpleNamespace(trial_id=job.key)
        return bool(self._scheduler(job).on_trial_result(None, trial, result) == self.STOP)

    def _scheduler(self, job: Job) -> Any:
        return self._schedulers[job.settings.search, job.settings.family, job.tokens.tokenizer_key]
