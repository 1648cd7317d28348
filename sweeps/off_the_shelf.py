"""Published models and their untrained twins. To add GloVe, list the path of its .txt file."""

from lmfmri.sweep import PAPER_ALPHAS, PAPER_DESIGN, PAPER_STATISTICS, Sweep

published = ["openai-community/gpt2", "google-bert/bert-base-uncased"]

sweep = Sweep(
    study="data/lpp/study.yaml",
    models=[*published, *(f"untrained:{name}" for name in published), "random", "word-rate"],
    designs=[PAPER_DESIGN],
    alphas=PAPER_ALPHAS,
    alpha_choice="voxel",
    statistics=PAPER_STATISTICS,  # its maps are tested over subjects alone, at 0.1
    voxels="srm25-all-runs",
)

if __name__ == "__main__":
    sweep.main()
