"""Tries remedies on a live step from outside, and puts the program back as it was."""
