"""Building the stand-in with gcc, and the variables under which a process finds it."""

import functools
import hashlib
import os
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
_ROOT = HERE.parents[2]
# PTX's integers wrap, and each of its float instructions rounds once, in the mode that it names.
_FLAGS = ("-shared", "-fPIC", "-fwrapv", "-ffp-contract=off", "-frounding-math")


def gcc(output: Path, *arguments: str | Path, source: str = "") -> None:
    """Several processes may build the same library at once, so it appears only when whole."""
    draft = output.with_name(f"{output.name}.{os.getpid()}")
    command = ["gcc", *_FLAGS, f"-I{HERE / 'driver'}", *arguments, "-o", draft]
    subprocess.run(command, input=source, text=True, check=True)
    draft.replace(output)


@functools.cache
def library() -> Path:
    """The driver. Its folder, which is named for the stand-in's sources, also caches kernels."""
    sources = sorted(path for path in HERE.rglob("*") if path.suffix in (".c", ".h", ".py"))
    # The libraries name each other by their full paths.
    digest = hashlib.sha256(b"".join([bytes(HERE), *map(Path.read_bytes, sources)])).hexdigest()
    built = _ROOT / "build" / "standin" / digest[:16] / "libstandin.so"
    if not (named := built.with_name("libcuda.so.1")).exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        code = [path for path in sources if path.suffix == ".c"]
        gcc(built, "-O2", "-Wall", "-Wl,-Bsymbolic", *code, "-ldl", "-lm", "-pthread")
        # This one only lends the name, so that tests can load the first beside a real driver.
        gcc(named, f"-Wl,--no-as-needed,-soname,{named.name}", built)
    return built


def environment(reports: Path) -> dict[str, str]:
    """Under these, a new process has the stand-in, which adds each report to `reports`."""
    folder = str(library().parent)
    python = ["env", f"PYTHONPATH={_ROOT}", sys.executable, "-S", "-P"]
    translator = [*python, "-m", "tests.gpus.standin.translation", str(library())]
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")])),
        "CUDA_STANDIN_KERNELS": folder,
        "CUDA_STANDIN_TRANSLATOR": shlex.join(translator),
        "CUDA_STANDIN_REPORTS": str(reports),
    }
