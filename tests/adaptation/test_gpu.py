import pytest
import torch
from helpers import mixttt, pictures, pool, results, tiny
from torch.testing import assert_close

from mixttt_pl import adapt
from mixttt_pl.presets import presets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("name", presets("methods"))
@pytest.mark.parametrize("norm", ["group", "batch"])
def test_equals_the_cpu_in_float64(name, norm):
    expected = adapt(tiny(norm), name, source=pool())(pictures(6))
    assert_close(adapt(tiny(norm).cuda(), name, source=pool())(pictures(6)), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.filterwarnings("error:This model cannot be batched")
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_moves_the_output_as_float32_does(precision):
    def movement(precision):
        adapter = adapt(tiny(dtype=torch.float32).cuda(), "mixttt", source=pool(), lr=0.01, precision=precision)
        return adapter(pictures(6)) - adapter.unadapted(pictures(6))

    assert 0 < (movement(precision) - movement("32-true")).norm() < 0.15 * movement("32-true").norm()


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ["mixttt", "tent", "mixtttpp", "spectral_online"])
def test_the_command_line(own, tmp_path, name, precision):
    mixttt(
        "test", *own(name), "--trainer.accelerator=cuda", "--trainer.precision", precision, "--out", tmp_path / "run"
    )
    found = results(tmp_path / "run")
    assert (found["precision"], found["mean"]["count"], found["mean"]["fallbacks"]) == (precision, 15, 0)
