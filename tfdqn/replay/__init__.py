"""Experience replay: the ring buffer, frame storage and samplers."""
