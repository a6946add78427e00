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


class Sine(nn.Module):
    def forward(self, x: Any) -> Any:
        return x.sin()


class Residual(nn.Sequential):
    def forward(self, x: Any) -> Any:
        return x + super().forward(x)


class Ensemble(nn.ModuleList):
    def __init__(self, members: list[Any], mean: int) -> None:
        super().__init__(members)
        self.mean = mean

    def forward(self, x: Any) -> Any:
        y = torch.stack([member(x) for member in self])
        if self.mean == 1:
            return y.softmax(2).mean(0).log()
        return y.sigmoid().mean(0).logit() if self.mean == 2 else y.mean(0)


def sequential_of(path: str) -> Any:
    """The nn.Sequential that a file of wn_save describes. It takes images channels-first."""
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["warpnet"])
    shapes = {name: array.shape for name, array in load_file(path).items()}
    plain = {
        "identity": nn.Identity,
        "relu": nn.ReLU,
        "leaky_relu": nn.LeakyReLU,
        "sigmoid": nn.Sigmoid,
        "tanh": nn.Tanh,
        "gelu": nn.GELU,
        "silu": nn.SiLU,
        "sine": Sine,
        "flatten": nn.Flatten,
    }

    def modules_of(layers: list[Any], prefix: str) -> list[Any]:
        return [module_of(layer, f"{prefix}{i}.") for i, layer in enumerate(layers)]

    def module_of(layer: Any, name: str) -> Any:
        shape = shapes.get(f"{name}weight", ())
        match layer["kind"]:
            case "dense":
                return nn.Linear(shape[1], shape[0], layer["bias"])
            case "conv2d":
                window = layer["size"], layer["stride"], layer["padding"]
                return nn.Conv2d(shape[1], shape[0], *window, bias=layer["bias"])
            case "max_pool":
                return nn.MaxPool2d(layer["size"], layer["stride"])
            case "average_pool":
                return nn.AvgPool2d(layer["size"], layer["stride"])
            case "embedding":
                return nn.Embedding(*shape)
            case "layer_norm":
                return nn.LayerNorm(shape)
            case "dropout":
                return nn.Dropout(layer["rate"])
            case "residual":
                return Residual(*modules_of(layer["members"][0], name))
            case "ensemble":
                lists = (modules_of(m, f"{name}{i}.") for i, m in enumerate(layer["members"]))
                return Ensemble([nn.Sequential(*modules) for modules in lists], layer["mean"])
            case kind:
                return plain[kind]()

    return nn.Sequential(*modules_of(description["layers"], ""))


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

    def test_every_kind_of_layer_loads_strictly_and_gives_our_outputs(self) -> None:
        self.call(PROGRAMS / "zoo")
        for name in "dense", "classifier", "words", "softmaxes", "sigmoids", "continued":
            net = sequential_of(f"{self.folder}/{name}.safetensors").eval()
            net.load_state_dict(load_file(self.folder / f"{name}.safetensors"), strict=True)
            x, y = (torch.tensor(np.load(self.folder / f"{name}.{k}.npy")) for k in ("x", "output"))
            x = x.permute(0, 3, 1, 2) if x.dim() == 4 else x
            torch.testing.assert_close(net(x), y, rtol=1e-4, atol=1e-4)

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
