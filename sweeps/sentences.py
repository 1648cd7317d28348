"""GPT-2 on one response to each sentence, which its last token stands for."""

from lmfmri.sweep import Controls, Design, Sweep

sweep = Sweep(
    study="data/sentences/study.yaml",
    models=["openai-community/gpt2", "untrained:openai-community/gpt2", "random"],
    designs=[Design(pooling="last")],
    controls=Controls(layers=True),
)

if __name__ == "__main__":
    sweep.main()
