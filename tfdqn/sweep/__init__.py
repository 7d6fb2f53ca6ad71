"""Grids and hyperparameter searches on Ray Tune and Optuna."""
