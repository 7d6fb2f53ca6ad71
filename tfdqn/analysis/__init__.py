"""Learning curves, statistics, plots and the HTML report. Imports no TensorFlow."""
