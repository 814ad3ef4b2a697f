"""One edit to a program each: where it applies, how it rewrites the step, and its words and code."""
