from pathlib import Path

import pytest
import torch
from helpers import pictures, pool, tiny
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from mixttt_pl import Entropy, Loop, Method, adapt
from mixttt_pl.models import precision

IMAGES = pictures(4, dtype=torch.float32)


def ttt(**settings):
    return adapt(tiny(dtype=torch.float32), "mixttt", source=pool(), steps=4, lr=0.02, **settings)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("chunk", [1, 4])
def test_an_outer_cached_autocast_moves_the_output_as_float32_does(dtype, chunk):
    movement = ttt()(IMAGES) - ttt().unadapted(IMAGES)
    with torch.autocast("cpu", dtype, cache_enabled=True):
        adapter = ttt(chunk=chunk)
        low = adapter(IMAGES) - adapter.unadapted(IMAGES)
    assert low.dtype == torch.float32
    assert 0 < (low - movement).norm() < 0.15 * movement.norm()


def test_an_asked_precision_beats_the_outer_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        exact, ambient = ttt(precision="32-true")(IMAGES), ttt()(IMAGES)
    assert torch.equal(exact, ttt()(IMAGES))
    assert torch.equal(ambient, ttt(precision="bf16-mixed")(IMAGES))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("norm", "statistics"), [("group", "source"), ("batch", "source"), ("batch", "batch")])
@pytest.mark.parametrize("native", [True, False])
def test_batched_convolutions_run_in_low_precision_where_the_cpu_can(norm, statistics, native, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has", lambda dtype: native)
    seen = set()

    class Spy(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "convolution" in str(func):
                seen.add((args[1].dtype, torch.equal(args[1], args[1].bfloat16().to(args[1].dtype))))
            return func(*args, **(kwargs or {}))

    adapter = adapt(
        tiny(norm, dtype=torch.float32), "ttt", steps=1, chunk=4, statistics=statistics, precision="bf16-mixed"
    )
    with Spy():
        adapter(IMAGES)
    assert seen == {(torch.bfloat16 if native else torch.float32, True)}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_cpu_without_16_bit_instructions_computes_what_torchs_autocast_does(dtype, monkeypatch):
    monkeypatch.setattr(precision, "cpu_has", lambda dtype: False)
    for layer in (torch.nn.Conv2d(3, 16, 3), torch.nn.Linear(8, 16)):
        with torch.autocast("cpu", dtype):
            expected = layer(IMAGES)
        with precision.region(IMAGES.device, dtype):
            emulated = layer(IMAGES)
        assert_close(emulated, expected)
        # Rounding only the result, and not the operands, would differ in about half of the last bits.
        assert (emulated != expected).sum() < (layer(IMAGES).to(dtype) != expected).sum() / 10


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="It reads the processor's flags as Linux lists them.")
def test_bfloat16_counts_as_native_only_where_the_processor_has_it():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    if "avx512_bf16" in flags:
        assert precision.cpu_has(torch.bfloat16)
    elif "avx512f" in flags or ("avx2" in flags and "avx_vnni" not in flags):
        assert not precision.cpu_has(torch.bfloat16)
    else:
        pytest.skip("These flags do not tell.")


def test_small_float16_gradients_survive():
    class Faint(Entropy):
        def loss(self, model, *views):
            return 1e-6 * super().loss(model, *views)

    def drift(precision):
        loop = Loop(tiny(dtype=torch.float32), Method(objective=Faint(), lr=1e4), precision=precision)
        loop(IMAGES)
        return loop.trace.steps[0, 2]

    assert_close(drift("16-mixed"), drift("32-true"), rtol=0.02, atol=0)


def test_a_bfloat16_model_keeps_its_small_updates():
    adapter = adapt(tiny(dtype=torch.bfloat16), "tent", lr=1e-4)
    assert adapter(IMAGES).dtype == torch.float32
    assert_close(adapter.trace.steps[0, 2].item(), 1e-4 * 16**0.5, rtol=0.01, atol=0)


@pytest.mark.parametrize("name", ["bf16-true", "16-true", "half"])
def test_refuses_other_precisions(name):
    with pytest.raises(ValueError, match="bf16-mixed"):
        ttt(precision=name)
