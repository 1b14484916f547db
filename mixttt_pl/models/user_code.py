"""Classes that the user names on the command line."""

import hashlib
import inspect
import json
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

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
        """A SHA-256 of the init arguments, and of the user's own files that the class and its `parts` draw on."""
        arguments = json.dumps(self.arguments, sort_keys=True, default=lambda value: re.sub(r"0x\w+", "", repr(value)))
        files = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in _own_files([self.maker, *parts]))
        name = getattr(self.maker, "__qualname__", self.path)
        return hashlib.sha256(json.dumps([name, arguments, files]).encode()).hexdigest()


def _own_files(starts: list[Any]) -> set[Path]:
    """The files that define these, and those that they import, leaving out Python's and installed libraries."""
    libraries = [Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]]
    files: set[Path] = set()
    waiting = [_module_of(start) for start in starts]
    while waiting:
        module = waiting.pop()
        file = Path(vars(module).get("__file__") or "") if module else Path()
        installed = {"site-packages", "dist-packages"} & {*file.parts} or any(map(file.is_relative_to, libraries))
        if file.is_file() and file not in files and not installed:
            files.add(file)
            waiting += map(_module_of, vars(module).values())
    return files


def _module_of(value: Any) -> ModuleType | None:
    if isinstance(value, ModuleType):
        return value
    return sys.modules.get(value.__module__) if inspect.isclass(value) or inspect.isfunction(value) else None
