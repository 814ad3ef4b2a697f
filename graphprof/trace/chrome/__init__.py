"""Chrome trace JSON: streaming, repair, and one dialect for each profiler that writes it."""
