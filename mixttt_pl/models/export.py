"""Writes a run's last state as a static model, in a file that needs nothing of ours, and checks that file."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from io import BytesIO
from operator import getitem
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import TRANSFORMERS, Architecture
from mixttt_pl.models.network import Layout, Network
from mixttt_pl.models.static import HOOKED, Record, beyond_weights, chosen, fold, made_static, records_in, static_model
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.storage.files import replacing
from mixttt_pl.storage.run_files import ADAPTED, RESULTS
from mixttt_pl.storage.tensors import read_tensors, write_tensors

PROGRAMS, WEIGHTS = (".pt2", ".onnx"), (".safetensors", ".pth")
CHECKPOINT = ".ckpt"
FORMATS = (*PROGRAMS, *WEIGHTS, CHECKPOINT)

TRACED_BATCH, CHECKED_BATCHES = 2, (1, 3)
# How far a file's logits may be from the model's, as a share of the largest. Runtimes sum in different orders.
TOLERANCE = 1e-3
NOTES = "mixttt.json"
ONNX_WEIGHT_BYTES = 3 * 2**29
"""The most that go into the .onnx file itself, which cannot exceed 2 GB."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Exported:
    """What was written: the model's description, its shift's record, and whether weights keep their file's keys."""

    architecture: Architecture
    record: Record
    same_keys: bool


def export(run: Path, out: Path, module: Spec | None = None, shift: str | None = None) -> Exported:
    """Writes the format that `out` ends in, unless that format cannot hold the gain."""
    if out.suffix not in FORMATS:
        raise ValueError(f"--out must end in one of {', '.join(FORMATS)}, and is {out}.")
    if out.exists():
        raise ValueError(f"{out} exists already. Choose another --out.")
    path = run if run.is_file() else run / ADAPTED
    if not path.is_file() and not (run / RESULTS).exists():
        raise ValueError(f"{run} holds no finished run.")
    if not path.is_file():
        raise ValueError(
            f"{run} kept no last state, so there is nothing to export. A method that adapts to each image alone has "
            "none, and nor has a run with --save_adapted false."
        )
    content = checkpoint.read(path)
    if not content.keys() & {"loop", "export"}:
        raise ValueError(f"{path} holds no adaptation. Export takes the folder of a `test` or `predict` run.")
    network = checkpoint.rebuild(content, path, None if module is None else UserClass.named(module, "--module"))
    record = chosen(records_in(content), shift)
    architecture, static = network.architecture, static_model(network, record)
    assert architecture is not None
    if record.left_out:
        log.warning("The stages %s have no `export`, so the file goes without them.", ", ".join(record.left_out))
    if out.suffix in PROGRAMS:
        write_program(static, architecture, out)
    elif out.suffix == CHECKPOINT:
        checkpoint.save(made_static(network, record), out)
    else:
        rests = *getattr(network, HOOKED, []), fold(network, record)
        if lost := [part for rest in rests for part in beyond_weights(rest)]:
            raise ValueError(
                f"A {out.suffix} file holds only weights, and the gain also rests on {' and '.join(lost)}. "
                f"Write {' or '.join(PROGRAMS)}, or {CHECKPOINT} for mixttt itself."
            )
        write_weights(network, static, out)
    return Exported(architecture, record, network.layout is not None)


def write_program(static: nn.Module, architecture: Architecture, path: Path) -> None:
    """A .pt2 or .onnx file that maps any number of images in [0, 1] to logits. It notes its task and classes.

    An .onnx file that is too large for its format gets its weights in a second file.
    """
    write = _write_pt2 if path.suffix == ".pt2" else _write_onnx
    preprocessing = architecture.preprocessing.describe()
    notes = json.dumps({"task": architecture.task, "classes": architecture.classes, "preprocessing": preprocessing})
    with _drafted(path) as draft, torch.no_grad(), _quiet():
        batch = torch.export.Dim("batch", min=1)
        example = _images(architecture, TRACED_BATCH)
        try:
            program = torch.export.export(static.eval(), (example,), dynamic_shapes=({0: batch},))
        except Exception as error:
            raise ValueError(_untraceable("torch.export", error)) from error
        for node in _nodes(program):  # These hold the paths and source lines of the files that define the model.
            node.meta.pop("stack_trace", None)
        _check(write(program, notes, draft), static, architecture, path)


def write_weights(network: Network, static: nn.Module, path: Path) -> None:
    """A .safetensors or .pth file of the network's weights, under the keys of the file that they came from.

    Args:
        static: The model that the file must predict as.
    """
    assert network.architecture is not None
    layout = network.layout or Layout({checkpoint.PREFIX + key: key for key in network.state_dict()}, ["state_dict"])
    weights, reloaded = layout.renamed(network.state_dict()), partial(_reloaded, network, layout)
    if network.layout and network.architecture.backbone == TRANSFORMERS:
        from mixttt_pl.models.backbones.huggingface import saved_weights, with_saved_weights

        weights, reloaded = saved_weights(network), partial(with_saved_weights, network)
    content: Any = {key: value.clone(memory_format=torch.contiguous_format) for key, value in weights.items()}
    with replacing(path, overwrite=False) as scratch, torch.no_grad():
        if path.suffix == ".safetensors":
            scratch.write_bytes(safetensors.torch.save(content, {"format": "pt", "task": network.architecture.task}))
            stored = read_tensors(scratch)
        else:
            for key in reversed(layout.wrapper):
                content = {key: content}
            write_tensors(({} if network.layout else checkpoint.header(network)) | content, scratch)
            stored = reduce(getitem, layout.wrapper, read_tensors(scratch))
        _check(reloaded(stored), static, network.architecture, path)


def _reloaded(network: Network, layout: Layout, stored: dict[str, Tensor]) -> Network:
    """A copy of the network that has no weights but the stored ones."""
    copy = deepcopy(network)
    own = copy.state_dict()
    for value in own.values():
        value.zero_()
    for key, name in layout.keys.items():
        own[name].copy_(stored[key].reshape(own[name].shape))
    return copy


@contextmanager
def _drafted(path: Path) -> Iterator[Path]:
    """Yields `path` in a scratch folder. All files that are written there come out or none, and replace no other."""
    with ExitStack() as undo:
        with replacing(path, overwrite=False) as scratch, TemporaryDirectory(".partial", ".", scratch.parent) as folder:
            yield Path(folder, path.name)
            Path(folder, path.name).replace(scratch)
            for data in list(Path(folder).iterdir()):
                with replacing(beside := scratch.with_name(data.name), overwrite=False) as its_scratch:
                    data.replace(its_scratch)
                undo.callback(beside.unlink)
                log.warning("The weights are too large for %s, and are in %s. Keep the two together.", path, beside)
        undo.pop_all()


def _nodes(program: torch.export.ExportedProgram) -> list[torch.fx.Node]:
    modules = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    return [node for module in modules for node in module.graph.nodes]


def _unpin_device(program: torch.export.ExportedProgram) -> None:
    """Tracing notes the CPU wherever a model names a device. Such tensors go to the device of the images instead."""
    aten, graph = torch.ops.aten, program.graph
    (images,) = graph.find_nodes(op="placeholder", target=program.graph_signature.user_inputs[0])
    for node in _nodes(program):
        if node.target is aten._assert_tensor_metadata.default:
            node.graph.erase_node(node)
        elif node.graph is graph and any(isinstance(one, torch.device) for one in (*node.args, *node.kwargs.values())):
            value = node.meta["val"]
            with graph.inserting_before(node.next):
                like = graph.call_function(aten.new_empty.default, (images, []), {"dtype": value.dtype})
                moved = graph.call_function(aten.type_as.default, (node, like))
            like.meta, moved.meta = node.meta | {"val": value.new_empty([])}, dict(node.meta)
            node.replace_all_uses_with(moved)
            moved.update_arg(0, node)


def _write_pt2(program: torch.export.ExportedProgram, notes: str, path: Path) -> Callable[[Tensor], Tensor]:
    _unpin_device(program)
    in_memory = BytesIO()  # torch's own writer aborts the process when a write fails.
    torch.export.save(program, in_memory, extra_files={NOTES: notes})
    path.write_bytes(in_memory.getbuffer())
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _write_onnx(program: torch.export.ExportedProgram, notes: str, path: Path) -> Callable[[Tensor], Tensor]:
    try:
        import onnxruntime
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ValueError('An .onnx file needs an extra: pip install "mixttt-pl[onnx]".') from error
    names: dict[str, Any] = {"input_names": ["images"], "output_names": ["logits"]}
    try:
        converted: Any = torch.onnx.export(program, dynamic_shapes=({0: "batch"},), verbose=False, **names)
    except torch.onnx.OnnxExporterError as error:
        raise ValueError(_untraceable("torch.onnx", error.__cause__ or error)) from error
    for node in converted.model.graph.all_nodes():  # The conversion traces again, and notes its own stack traces.
        node.metadata_props.clear()
    converted.model.metadata_props[NOTES] = notes
    weights = converted.model.graph.initializers.values()
    converted.save(path, external_data=sum(weight.const_value.nbytes for weight in weights) > ONNX_WEIGHT_BYTES)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no class.
        raise ValueError(f"onnxruntime cannot run the converted model ({error}). A .pt2 file may do.") from error
    return lambda images: torch.from_numpy(session.run(None, {"images": images.numpy()})[0])


def _check(stored: Callable[[Tensor], Tensor], model: nn.Module, architecture: Architecture, path: Path) -> None:
    for count in CHECKED_BATCHES:
        images = _images(architecture, count)
        got, expected = stored(images), model(images)
        if got.shape[1] == 1 and expected.shape[1] == 2:  # A single logit z stands for [0, z].
            got = F.pad(got, (1, 0))
        limit = TOLERANCE * max(1.0, expected.abs().max().item())
        if got.shape != expected.shape or not (got - expected).abs().max() <= limit:
            raise ValueError(f"{path} was not written: for {count} images, it did not give the model's logits.")


def _images(architecture: Architecture, count: int) -> Tensor:
    """Coloured patches with some noise."""
    channels, height, width = architecture.preprocessing.shape
    generator = torch.Generator().manual_seed(count)
    patches = F.interpolate(torch.rand(count, channels, 4, 4, generator=generator), (height, width), mode="bilinear")
    return 0.9 * patches + 0.1 * torch.rand(patches.shape, generator=generator)


def _untraceable(tool: str, error: BaseException) -> str:
    cause = str(error).strip().partition("\n")[0][:300]
    return f"{tool} cannot convert this model for batches of any size ({cause}). .safetensors and .pth need no tracing."


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own internals. What matters is checked."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
