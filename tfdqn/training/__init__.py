"""Creates or resumes a run, builds its components, and runs the training loop."""
