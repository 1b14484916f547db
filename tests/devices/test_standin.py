"""Builds the stand-in accelerator, and runs on_standin.py on it in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

HERE, TORCH = Path(__file__).parent, Path(torch.__file__).parent


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("g++"), reason="It is built with g++ on Linux.")
def test_the_main_paths_on_another_device(tmp_path):
    library = tmp_path / "standin.so"
    flags = [f"-I{TORCH}/include", f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu", f"-Wl,-rpath,{TORCH}/lib"]
    build = ["g++", "-std=c++20", "-O0", "-w", "-shared", "-fPIC", HERE / "standin.cpp", "-o", library, *flags]
    subprocess.run(build, check=True)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", HERE / "on_standin.py"]
    done = subprocess.run(command, env=os.environ | {"STANDIN_LIBRARY": str(library)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
