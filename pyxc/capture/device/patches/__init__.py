"""Changes to PyTorch and to safetensors, where they offer a device no hook.

Each leaves calls on other devices as they were. These files use private names.
"""

import wrapt

from pyxc.capture.device.patches import attention, classes, compiling, timer, transfers


def install() -> None:
    classes.install()
    compiling.install()
    transfers.install()
    attention.serve_jagged_tensors()
    # These are slow to import, and most programs never do.
    for name, patch in {
        "lightning": "pyxc.integrations:join_lightning",
        "safetensors.torch": transfers.serve_safetensors,
        "torch._inductor.compile_fx": compiling.guard_inductor,
        "torch.nn.attention.flex_attention": attention.serve_flex_attention,
        "torch.utils.benchmark": timer.time_the_work,
    }.items():
        wrapt.register_post_import_hook(patch, name)
