"""Files that go to and come from real PyTorch. Skipped unless torch and safetensors are there."""

import json
import sys
from typing import Any

from harness import PROGRAMS, Case, main

try:
    import numpy as np
    import torch
    from safetensors import safe_open
    from safetensors.torch import load_file, save_file
    from torch import nn
except ImportError as missing:
    print(f"skipped: {missing}")
    sys.exit(77)


def sequential_of(path: str) -> Any:
    """The nn.Sequential that a file of wn_save describes."""
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["warpnet"])
    activations = {
        "identity": nn.Identity,
        "relu": nn.ReLU,
        "leaky_relu": nn.LeakyReLU,
        "sigmoid": nn.Sigmoid,
        "tanh": nn.Tanh,
        "gelu": nn.GELU,
        "silu": nn.SiLU,
    }
    net, width = nn.Sequential(), description["inputs"]
    for layer in description["layers"]:
        if layer["kind"] == "dense":
            net.append(nn.Linear(width, layer["outputs"], layer["bias"]))
            width = layer["outputs"]
        elif layer["kind"] == "layer_norm":
            net.append(nn.LayerNorm(width))
        elif layer["kind"] == "dropout":
            net.append(nn.Dropout(layer["rate"]))
        else:
            net.append(activations[layer["kind"]]())
    return net


class PyTorch(Case):
    def setUp(self) -> None:
        super().setUp()
        torch.manual_seed(1)

    def assert_agree(self, net: Any, name: str, inputs: int, *weights: str) -> None:
        """warpnet gets `net`'s outputs from the file, and its copy loads strictly into `net`."""
        x = torch.randn(7, inputs, dtype=torch.float64)
        np.save(self.folder / "x.npy", x.numpy())
        self.call(PROGRAMS / "relay", name, "x.npy", "y.npy", "copy", *weights)
        y = torch.from_numpy(np.load(self.folder / "y.npy")).double()
        net = net.double().eval()
        torch.testing.assert_close(y, net(x), rtol=1e-5, atol=1e-5)
        for parameter in net.parameters():
            nn.init.zeros_(parameter)
        net.load_state_dict(load_file(self.folder / "copy"), strict=True)
        torch.testing.assert_close(y, net(x), rtol=1e-5, atol=1e-5)

    def test_every_layer_goes_there_and_back(self) -> None:
        self.call(PROGRAMS / "resumable", "checkpoint", "model", 20)
        net = sequential_of(str(self.folder / "model"))
        net.load_state_dict(load_file(self.folder / "model"), strict=True)
        self.assert_agree(net, "model", 5)
        for parameter in net.parameters():
            nn.init.uniform_(parameter, -1, 1)
        save_file(net.state_dict(), self.folder / "theirs")
        self.assert_agree(net, "model", 5, "theirs")

    def test_sequences_of_theirs_run_here_in_every_float_type(self) -> None:
        for dtype in torch.float32, torch.float16, torch.bfloat16, torch.float64:
            for layers in (
                [nn.Linear(6, 2)],
                [nn.Flatten(), nn.Linear(6, 9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 2, False)],
                [m for _ in range(7) for m in (nn.Linear(6, 6), nn.ReLU())][:-1],
            ):
                with self.subTest(dtype=dtype, layers=len(layers)):
                    net = nn.Sequential(*layers).to(dtype)
                    save_file(net.state_dict(), self.folder / "theirs")
                    self.assert_agree(net, "theirs", 6)

    def test_what_cannot_be_read_rightly_is_refused(self) -> None:
        net = nn.Sequential(nn.Linear(6, 2))
        save_file(nn.Sequential(nn.Conv2d(1, 2, 3)).state_dict(), self.folder / "convolution")
        torch.save(net.state_dict(), self.folder / "pickled")
        for name, why in ("convolution", "wn_load_weights"), ("pickled", ".pt"):
            self.assertIn(why, self.call(PROGRAMS / "relay", name, "x", "y", "z", status=1).stderr)


if __name__ == "__main__":
    main()
