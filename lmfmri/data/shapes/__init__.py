"""The shapes of study, each with a function that loads it. `data/study.py` lists them."""
