"""Training corpus: GloVe and a two-layer LSTM on Wikipedia and on ever more books."""

from lmfmri.sweep import PAPER_ALPHAS, PAPER_DESIGN, PAPER_STATISTICS, Corpus, Sweep, grid

sweep = Sweep(
    study="data/lpp/study.yaml",
    corpus=Corpus(books="data/gutenberg", wikipedia="data/wikipedia"),
    models=grid(
        family=["lstm", "glove"],
        corpus=["full", "xlarge", "large", "medium", "small", "wikipedia"],
        layers=2,
    ),
    untrained=False,
    designs=[PAPER_DESIGN],
    alphas=PAPER_ALPHAS,
    alpha_choice="voxel",
    statistics=PAPER_STATISTICS,  # its maps are tested over subjects alone, at 0.1
    voxels="srm25-all-runs",
)

if __name__ == "__main__":
    sweep.main()
