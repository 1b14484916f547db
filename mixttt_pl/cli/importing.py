"""`mixttt import`."""

import argparse

from mixttt_pl.cli import user_path
from mixttt_pl.cli.lightning import command_line, method_for
from mixttt_pl.data.builtin.cifar import CIFAR10_CLASSES
from mixttt_pl.models.checkpoint import save
from mixttt_pl.models.weights.releases import import_release
from mixttt_pl.storage.files import replacing


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt import", description="Converts a checkpoint of the TTT or TTT++ release.")
    parser.add_argument("checkpoint", type=user_path)
    parser.add_argument("--out", type=user_path, required=True, help="the file to write")
    options = parser.parse_args(args[1:])
    if options.out.exists():
        raise ValueError(f"{options.out} exists already. Choose another --out.")
    network = import_release(options.checkpoint, {10: CIFAR10_CLASSES})
    with replacing(options.out, overwrite=False) as scratch:
        save(network, scratch)
    test = command_line("test", "-c", method_for(network.heads), "--ckpt_path", options.out, "--data.limit", 100)
    print(f"Wrote {options.out}. Test it with:\n{test}")
