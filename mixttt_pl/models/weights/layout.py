"""Where a network's tensors were in the file that they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Maps a file's keys to a network's, so that adapted weights can be written as they came.

    Args:
        keys: The network's key for each of the file's.
        wrapper: The keys of the dictionaries around them, from the outside in.
        shapes: The shapes in the file, for those of its tensors that may have another in the network.
        others: The tensors beside them that are not the network's.
    """

    keys: dict[str, str]
    wrapper: list[str] = field(default_factory=list)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    others: dict[str, Tensor] = field(default_factory=dict)

    def renamed(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A network's state dict under the file's keys."""
        renamed = {key: weights[name] for key, name in self.keys.items()}
        return renamed | {key: renamed[key].reshape(shape) for key, shape in self.shapes.items()} | self.others

    def wrapped(self, content: dict[str, Any]) -> dict[str, Any]:
        for key in reversed(self.wrapper):
            content = {key: content}
        return content

    def unwrapped(self, content: dict[str, Any]) -> dict[str, Any]:
        for key in self.wrapper:
            content = content[key]
        return content
