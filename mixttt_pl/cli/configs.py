"""`mixttt configs`."""

import argparse

from mixttt_pl.storage.presets import presets, shipped_checkpoints

KINDS = {"methods": "Methods, for test, predict, validate and tune", "fit": "For fit", "benchmarks": "For benchmark"}


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt configs", description="Lists the presets, or prints one.")
    parser.add_argument("name", nargs="?")
    name = parser.parse_args(args[1:]).name
    texts = {kind: {key: path.read_text("utf-8") for key, path in presets(kind).items()} for kind in KINDS}
    if name is not None:
        found = [of_kind[name] for of_kind in texts.values() if name in of_kind]
        if not found:
            raise ValueError(f"No preset is named {name!r}. `mixttt configs` lists them.")
        print(found[0], end="")
        return
    for kind, title in KINDS.items():
        print(f"{title}:")
        for key, text in texts[kind].items():
            print(f"  {key:28}{text.splitlines()[0].removeprefix('# ')}")
    print(f"Checkpoints, for --ckpt_path: {', '.join(shipped_checkpoints())}")
