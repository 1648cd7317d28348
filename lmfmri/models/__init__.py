"""Language models and baselines behind one interface. Importing this loads no PyTorch."""
