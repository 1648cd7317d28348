"""Views of the store: tables, maps, the terminal and MLflow."""
