"""Early stopping by ASHA, among trials whose validation losses can be compared."""

from collections import defaultdict
from functools import partial
from typing import Any

from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from lmfmri.training.job import Job, decision_steps


class GroupedAsha(FIFOScheduler):
    """One ASHA for each family and tokenizer: a GloVe cost says nothing about a BERT loss."""

    def __init__(self, jobs: dict[str, Job]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._groups = {
            key: (job.settings.family, job.tokens.tokenizer_key) for key, job in jobs.items()
        }
        rungs: dict[str, Any] = {"time_attr": "percent", "grace_period": 25, "reduction_factor": 2}
        asha = partial(ASHAScheduler, metric="validation_loss", mode="min", **rungs)
        self._schedulers: dict[tuple[str, str], ASHAScheduler] = defaultdict(asha)

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._scheduler(trial).on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "step" not in result or result["step"] not in decision_steps(result["n_steps"]):
            return self.CONTINUE
        return self._scheduler(trial).on_trial_result(tune_controller, trial, result)

    def _scheduler(self, trial: Any) -> ASHAScheduler:
        return self._schedulers[self._groups[trial.config["key"]]]
