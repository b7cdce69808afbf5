"""Where a network runs, and how its weights are kept between runs."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import torch

from provgraph.errors import InputError

Network = TypeVar("Network", bound=torch.nn.Module)


def resolve_device(device: str) -> torch.device:
    """Return the device for "auto", "cpu" or "cuda"; "auto" is CUDA when present."""
    if device not in ("auto", "cpu", "cuda"):
        raise InputError(f"device must be auto, cpu or cuda, not {device!r}")
    has_cuda = device != "cpu" and torch.cuda.is_available()
    if device == "cuda" and not has_cuda:
        raise InputError("device cuda was asked for, but torch finds no CUDA device; use auto")
    return torch.device("cuda" if has_cuda else "cpu")


def export_weights(network: torch.nn.Module) -> dict[str, np.ndarray]:
    """Return a copy of the network's state as arrays, tied to no device."""
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}


def load_weights(network: Network, weights: Mapping[str, np.ndarray]) -> Network:
    """Give `network` the state that `export_weights` returned, ready to score."""
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})
    return network.eval()
