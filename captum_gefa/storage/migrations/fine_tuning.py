"""The paper's fine-tuning, version 1, which the training loop's own checkpoint has replaced."""

from torch import nn

from captum_gefa.storage.files import PathLike, Tree, read_tree

FORMAT, VERSION = "captum-gefa paper fine-tuning", 1


def as_checkpoint(path: PathLike, network: nn.Module, steps_per_epoch: int) -> Tree:
    """The file as a training checkpoint. `network` takes its weights, which it holds by name."""
    saved = read_tree(path, FORMAT, VERSION)[1]
    network.load_state_dict(saved["weights"])
    epoch, step = divmod(saved["steps"], steps_per_epoch)
    return {
        "position": {"epoch": epoch, "step": step, "total_steps": saved["steps"]},
        "best": None,
        "latest": [*network.parameters(), *network.buffers()],
        "moments": [(int(number), own) for number, own in saved["optimiser"].items()],
        "scaler": {},
        "caches": [],
    }
