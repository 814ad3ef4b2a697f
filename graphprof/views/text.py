"""Text from a trace, made safe for a terminal."""


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor, recolour or reorder the line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
