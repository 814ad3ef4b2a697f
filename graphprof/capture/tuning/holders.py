"""The places in which Python keeps a value: a container, a variable or an attribute."""

from collections import deque
from typing import Any

CONTAINERS = (dict, list, set, deque)
_PLAIN = (bool, int, float, complex, str, bytes)


class Holder:
    def __init__(self, name: str, may_rewind: bool, owner: Any, key: str = "") -> None:
        self.name, self.may_rewind, self._owner, self._key = name, may_rewind, owner, key

    def read(self) -> list[Any]:
        raise NotImplementedError

    def write(self, values: list[Any]) -> None:
        raise NotImplementedError

    def holds(self, values: list[Any]) -> bool:
        now = self.read()
        return len(now) == len(values) and all(map(_is_same, now, values))

    def name_of_change(self, values: list[Any]) -> str:
        return self.name


class Collection(Holder):
    def read(self) -> list[Any]:
        return list(self._owner)

    def write(self, values: list[Any]) -> None:
        self._owner.clear()
        (self._owner.update if isinstance(self._owner, set) else self._owner.extend)(values)


class Dictionary(Holder):
    """A dictionary's keys and values in turn. An object's attributes are held in one too."""

    def read(self) -> list[Any]:
        return [each for item in list(self._owner.items()) for each in item]

    def write(self, values: list[Any]) -> None:
        # Only if the keys differ, since another thread may be using the object.
        if list(map(id, self._owner)) != list(map(id, values[::2])):
            self._owner.clear()
        for key, value in zip(values[::2], values[1::2], strict=True):
            self._owner[key] = value

    def name_of_change(self, values: list[Any]) -> str:
        now = self.read()
        place = next((place for place, same in enumerate(map(_is_same, now, values)) if not same), None)
        return self.name if place is None else member(self.name, now[place - place % 2])


class Global(Holder):
    def read(self) -> list[Any]:
        return [self._owner[self._key]] if self._key in self._owner else []

    def write(self, values: list[Any]) -> None:
        if values:
            self._owner[self._key] = values[0]
        else:
            del self._owner[self._key]


class Attribute(Holder):
    """An attribute of a class or of an object with slots, or the content of a closure's cell."""

    def read(self) -> list[Any]:
        try:
            return [getattr(self._owner, self._key)]
        except (AttributeError, ValueError):  # an empty cell raises the second
            return []

    def write(self, values: list[Any]) -> None:
        if values:
            setattr(self._owner, self._key, values[0])
        else:
            delattr(self._owner, self._key)


def member(name: str, key: object) -> str:
    return f"{name}.{key}" if type(key) is str and key.isidentifier() else f"{name}[...]"


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in _PLAIN and one == other)
