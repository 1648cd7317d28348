"""BOLD files, BIDS folders, confounds and cleaning."""
