"""A result as one self-contained HTML page."""

from graphprof.views.html.document import page

__all__ = ["page"]
