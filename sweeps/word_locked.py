"""GPT-2 on EEG, MEG or ECoG, at every sensor and latency around each word."""

from lmfmri.sweep import Sweep

sweep = Sweep(
    study="data/meeg/study.yaml",
    models=["openai-community/gpt2", "untrained:openai-community/gpt2", "random"],
    voxels="all",
)

if __name__ == "__main__":
    sweep.main()
