"""Classes that the user names on the command line."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from mixttt_pl.storage.identity import code_digest

Spec = str | Mapping[str, Any]
"""A class path, or {class_path: ..., init_args: {...}}. Init arguments may also stand beside `class_path`."""


@dataclass(frozen=True)
class UserClass:
    """A class, or a function that makes an object, with the init arguments that the user gave."""

    flag: str
    path: str
    maker: Callable[..., Any]
    arguments: dict[str, Any]

    @classmethod
    def named(cls, spec: Spec, flag: str) -> "UserClass":
        arguments: dict[str, Any] = {"class_path": spec} if isinstance(spec, str) else dict(spec)
        path = arguments.pop("class_path", None)
        if not isinstance(path, str) or not re.fullmatch(r"\w+(\.\w+)*[.:]\w+", path):
            raise ValueError(f"{flag} takes a class path, such as my_file.MyClass, not {path!r}.")
        try:
            maker = resolve_name(path)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise ValueError(
                f"{flag} {path} cannot be imported: {error}. Its file must be in the working folder, or installed."
            ) from error
        if not callable(maker):
            raise ValueError(f"{flag} {path} is not a class.")
        return cls(flag, path, maker, (arguments.pop("init_args", None) or {}) | arguments)

    def with_saved(self, saved: Mapping[str, Any]) -> "UserClass":
        """Adds those of a checkpoint's values that the class takes. They are passed as they are, and import nothing."""
        parameters = inspect.signature(self.maker).parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        taken = {key: value for key, value in saved.items() if key in parameters or (takes_any and key[0] != "_")}
        return UserClass(self.flag, self.path, self.maker, taken | self.arguments)

    def make(self, kind: type) -> Any:
        try:
            inspect.signature(self.maker).bind(**self.arguments)
        except TypeError as error:
            raise ValueError(f"{self.path}: {error}. Give init arguments as {self.flag}.NAME VALUE.") from error
        made = self.maker(**self.arguments)
        if not isinstance(made, kind):
            raise ValueError(f"{self.flag} needs a {kind.__name__}, and {self.path} gives a {type(made).__name__}.")
        return made

    def digest(self, parts: Iterable[type] = ()) -> str:
        """Of the class, its init arguments and its `parts`."""
        return code_digest(getattr(self.maker, "__qualname__", self.path), self.arguments, [self.maker, *parts])
