"""Sequences, datasets and methods that are given as Python objects. Each becomes a file, and is then like any other."""
