"""Evaluation episodes, model selection and trajectory recording."""
