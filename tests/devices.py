"""The devices that tests run on: the CPU, and a GPU or the stand-in for one."""

import os

import pytest
import torch

if STANDING_IN := "LMFMRI_STAND_IN" in os.environ:
    import stand_in

    stand_in.install()
    GPU = stand_in.NAME
else:
    GPU = pytest.param(
        "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    )
DEVICES = ["cpu", GPU]
