"""Configs and method descriptions carry no version. Those of version 1 are known by the stages that they name."""

from typing import Any

OLD_STAGES = ("ShiftWindow", "ChanceGate", "SpectrumFilter", "MomentAlignment", "ClusterPooling", "SelfTeacher")
OLD_PACKAGE = "mixttt_pl.adaptation."
Section = dict[str, Any]


def names_old_stages(method: Section) -> bool:
    return any(_named(stage)[0] in OLD_STAGES for stage in method.get("stages") or [])


def config_with_todays_stages(config: Section) -> Section:
    method = config.get("method")
    return config | {"method": with_todays_stages(method)} if isinstance(method, dict) else config


def with_todays_stages(method: Section) -> Section:
    """A config's `method` section, or a description, with `Auto` or `Single` in place of the stages that they replace.

    Votes and the mirror image have left `auto`, and so leave a method that had its window.
    """
    method = method | {key: _moved(method[key]) for key in ("objective", "stages") if method.get(key)}
    if not isinstance(method.get("stages"), list) or not names_old_stages(method):
        return method
    old = dict(map(_named, method["stages"]))
    filtering, moments = old.get("SpectrumFilter", {"strength": 0.0, "single": 0.0}), old.get("MomentAlignment", {})
    limit = filtering.get("limit", 8.0)
    gone: tuple[str, ...]
    if "ShiftWindow" in old:
        settings = {
            "filter": {"strength": filtering.get("strength", 1.0), "limit": limit},
            "moments": {"follow": moments.get("follow", 1.0)},
            "teacher": {"temperature": 0.5, "mixing": 0.0, "decay": 0.01} | old.get("SelfTeacher", {}),
        }
        new, gone = {"class_path": "Auto", "init_args": settings}, (*OLD_STAGES, "MirrorAverage", "ClassOrder")
        method = method | {"every": None}
    else:
        shares = {
            "strength": filtering.get("single", 0.85),
            "moments": moments.get("single", 0.15 * ("MomentAlignment" in old)),
        }
        gate = old.get("ChanceGate", {"single": 0.0}).get("single", 1.5)
        new, gone = {"class_path": "Single", "init_args": shares | {"limit": limit, "gate": gate}}, OLD_STAGES
    return method | {"stages": [new, *(stage for stage in method["stages"] if _named(stage)[0] not in gone)]}


def with_todays_settings(description: Section) -> Section:
    """Descriptions of version 1 left out the settings that were added later, and some named hardware settings."""
    plain = {name: value for name, value in description.items() if name not in ("chunk", "memory_limit", "cuda_graph")}
    plain = {"stages": [], "sample": None, "small_call": 8} | plain
    if (objective := plain["objective"]) and objective["class_path"] == "MarginalEntropy":
        plain["objective"] = objective | {"init_args": {"augmentations": "pillow"} | objective["init_args"]}
    return plain


def _named(stage: Any) -> tuple[Any, Section]:
    return (stage.get("class_path"), stage.get("init_args") or {}) if isinstance(stage, dict) else (stage, {})


def _moved(part: Any) -> Any:
    """A class of the old package goes by its name alone."""
    if isinstance(part, list):
        return list(map(_moved, part))
    if isinstance(part, dict) and "class_path" in part:
        return part | {"class_path": _moved(part["class_path"])}
    return part.rpartition(".")[2] if isinstance(part, str) and part.startswith(OLD_PACKAGE) else part
