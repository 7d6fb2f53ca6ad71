"""Atari and Gymnasium environments behind one interface. Imports no TensorFlow."""
