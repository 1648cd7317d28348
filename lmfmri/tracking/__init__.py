"""MLflow: its runs, kept up to date during a sweep and after it, and its UI."""
