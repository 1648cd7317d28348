"""GPT-2 on LeBel et al.'s stories, with their design and their held-out test story."""

from lmfmri.sweep import LEBEL_DESIGN, Controls, Sweep

sweep = Sweep(
    study="data/lebel/study.yaml",
    models=["openai-community/gpt2", "random", "word-rate"],
    designs=[LEBEL_DESIGN],
    controls=Controls(layers=True),
)

if __name__ == "__main__":
    sweep.main()
