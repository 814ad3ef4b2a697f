"""Clock logs taken beside a trace: nvidia-smi's CSV, its dmon table, and plain CSV."""

from graphprof.trace.clock_log.join import attach

__all__ = ["attach"]
