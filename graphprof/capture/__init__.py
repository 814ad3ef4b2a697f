"""What touches a live GPU: the profiler, the clock sampler, the timer and verification."""
