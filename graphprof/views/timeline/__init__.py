"""The timeline: what to draw (`scene`), how results become it, and its two outputs (`payload`, `picture`)."""
