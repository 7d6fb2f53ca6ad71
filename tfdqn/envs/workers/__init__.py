"""Environments in worker processes or Ray actors. No module here imports TensorFlow."""
