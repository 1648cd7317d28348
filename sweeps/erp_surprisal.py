"""Whose surprisal predicts ERPs best: an n-gram's, a two-layer LSTM's or GPT-2's?

Add a `study` to get each model's brain score on the same MLflow run.
"""

from lmfmri.sweep import Corpus, Erp, Ngram, Sweep, Training

sweep = Sweep(
    erp=Erp(trials="data/frank2015/stimuli_erp.mat", subsets=[0.5, 0.25]),
    corpus=Corpus(wikipedia="data/wikitext2"),
    models=[Ngram(order=4), Training(family="lstm", layers=2), "openai-community/gpt2"],
    untrained=False,
)

if __name__ == "__main__":
    sweep.main()
