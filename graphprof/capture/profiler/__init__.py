"""The process's one torch profiler: who is using it, and what it leaves behind."""
