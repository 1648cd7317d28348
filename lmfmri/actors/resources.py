"""What a sweep may use of a machine or a cluster."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lmfmri.settings import Settings


class Resources(Settings):
    """What a sweep may use. None of this changes a result beyond rounding."""

    cpus: PositiveInt | None = None
    """Defaults to all that this process is allowed."""
    gpus: NonNegativeInt | None = None
    """Defaults to all that are visible."""
    actors: PositiveInt | None = None
    """Scoring actors. Defaults to one per GPU or CPU, and to none for a few seconds' work."""
    memory_gb: PositiveFloat | None = None
    """The most that each actor's solver may hold. Defaults to 4, or to what the job needs."""
    trial_workers: PositiveInt | None = None
    """The processes that share one trial's batches. By default, long trials get spare GPUs."""
    trial_cpus: PositiveInt | None = None
    """For each worker of a trial. Defaults to an equal share among those that can run at once."""
    trial_gpus: Annotated[NonNegativeFloat, Field(le=1)] | None = None
    """For each worker, a GPU or a fraction of one. Defaults to a whole one, if there are any."""
