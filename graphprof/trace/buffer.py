"""What to say when Kineto's buffer for GPU records is full."""

from graphprof.trace.model import Notice

BUFFER_REMEDY = (
    "Record fewer steps, or raise ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB (default 128) in the file that KINETO_CONFIG names."
)
# Only "may": torch 2.11 can log that it is ending the trace, and still keep every record.
BUFFER_FULL = Notice("buffer_full", f"The profiler's buffer filled, so GPU records may be missing. {BUFFER_REMEDY}")
