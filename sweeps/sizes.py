"""Brain score against model size: a Llama-like architecture at five sizes, by the fast recipe."""

from lmfmri.sweep import Corpus, Sweep, Training

SIZES = [(2, 128), (4, 256), (6, 384), (8, 512), (12, 768)]  # layers and width

sweep = Sweep(
    study="data/lpp/study.yaml",
    corpus=Corpus(books="data/gutenberg", wikipedia="data/wikipedia"),
    models=[
        *(
            Training(
                family="hub",
                config="HuggingFaceTB/SmolLM2-135M",
                name=f"llama-{layers}x{width}",
                layers=layers,
                width=width,
                recipe="fast",
            )
            for layers, width in SIZES
        ),
        "random",
        "word-rate",
    ],
)

if __name__ == "__main__":
    sweep.main()
