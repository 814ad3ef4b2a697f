"""What holds the peak of memory, what grows, and why it ran out."""
