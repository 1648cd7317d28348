"""Which language models predict the brain, and why. Importing this loads nothing heavy."""
