"""CSV and TensorBoard logs."""
