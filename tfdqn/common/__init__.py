"""Errors, plain data types and file helpers that every package may import."""
