"""Training: one resumable loop, and a learner per family."""
