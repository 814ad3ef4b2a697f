"""How much a reader takes before it refuses a file. Each limit is far above what profilers write."""

MAX_DEPTH = 500  # real events nest about 5 levels; Python's own stack gives out near 1,000
MAX_EVENT_BYTES = 64 << 20  # also for the metadata on either side of the events; real ones stay under a few MB
MAX_UNPACKED_BYTES = 64 << 30
MAX_WHOLE_BYTES = 2 << 30  # for a format that is read in one piece; protobuf itself can hold no more
MAX_SQL_STEPS_A_BYTE = 50  # a real database takes under one; its views are its own, and could run for ever
MAX_PACKING_RATIO = 200  # real traces shrink 10 to 35 times
RATIO_FREE_BYTES = 100 << 20  # below this, any ratio is cheap to read


class Refusal(Exception):
    """Why a file cannot be read. `read_trace` adds the file's name."""


def too_deep() -> Refusal:
    return Refusal(f"its JSON nests more than {MAX_DEPTH} levels deep, which no profiler writes")


def too_long(what: str) -> Refusal:
    return Refusal(f"{what} is over the limit of {MAX_EVENT_BYTES >> 20} MB, so the file is damaged or not a trace")


def damaged(what: str, error: Exception) -> Refusal:
    return Refusal(f"it is {what}, but cut off or damaged ({str(error)[:200]}); copy it again, or record again")


def too_large() -> Refusal:
    return Refusal(f"it holds over {MAX_UNPACKED_BYTES >> 30} GB, the limit; record fewer steps")
