"""A server's tokens a second, as a sentence for any view."""

from graphprof.results.busy import rate
from graphprof.results.report import DeviceReport


def tokens_text(device: DeviceReport) -> str:
    return f"Tokens a second: {', '.join(f'{phase} {rate(each)}' for phase, each in device.tokens_per_s.items())}."
