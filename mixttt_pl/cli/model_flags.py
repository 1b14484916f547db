"""The flags that say what a weights file is, for every command that takes one."""

from typing import Any

from jsonargparse import ArgumentParser
from jsonargparse.typing import register_type

from mixttt_pl.models.options import ModelOptions


class ClassPath(dict):
    """A bare class path as {class_path: ...}, to which later flags such as --module.width add."""

    __slots__ = ()


def _class_path(value: Any) -> ClassPath:
    if not isinstance(value, str):
        raise ValueError("Not a class path.")
    return ClassPath(class_path=value)


# The parser's own handling of classes would demand init arguments that a LightningModule's checkpoint holds.
register_type(ClassPath, dict, _class_path)
CLASS = ClassPath | dict[str, Any] | None


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_class_arguments(ModelOptions, "model")
    add_module_argument(parser)
    summary = "First run the model on a sample of its source images, and refuse it if it does not fit them."
    parser.add_argument("--check", type=bool, default=True, help=summary)
    summary = "A LightningDataModule in place of --data.images, as my_file.MyData. Init arguments: --datamodule.NAME."
    parser.add_argument("--datamodule", type=CLASS, metavar="CLASS", help=summary)


def add_module_argument(parser: ArgumentParser) -> None:
    summary = "The class for your weights, as my_file.MyClass. Give its init arguments as --module.NAME VALUE."
    parser.add_argument("--module", type=CLASS, metavar="CLASS", help=summary)
