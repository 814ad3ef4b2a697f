"""Gives replayed kernels the ops that launch them when graphs are off."""
