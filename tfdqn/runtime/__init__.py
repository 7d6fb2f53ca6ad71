"""TensorFlow initialization, compiled functions and system information."""
