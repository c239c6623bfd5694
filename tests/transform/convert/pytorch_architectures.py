"""Export many kinds of network with PyTorch's stock exporters. It runs in PyTorch's environment.

Each model is exported with dynamic axes at one size, and run in PyTorch at another.
"""

import json
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.nn import functional

IMAGE = {"x": ("batch", 3, "height", "width")}
STEPS = {"x": ("batch", "length", 16)}
EXPORTED_AT = {"batch": 2, "height": 64, "width": 64, "length": 8, "depth": 4, "past": 5}
RUN_AT = {"batch": 3, "height": 96, "width": 128, "length": 37, "depth": 6, "past": 21}


class Net(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.qkv, self.head = nn.Embedding(50, 16), nn.Linear(16, 48), nn.Linear(16, 50)

    def forward(self, ids, keys, values):
        q, k, v = self.qkv(self.table(ids)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4).unbind()
        k, v = torch.cat([keys, k], 2), torch.cat([values, v], 2)
        mixed = functional.scaled_dot_product_attention(q, k, v)
        return self.head(mixed.transpose(1, 2).flatten(2)), k, v


def unet(x, down, middle, up, last):
    skip = down(x).relu()
    return last(torch.cat([skip, up(middle(functional.max_pool2d(skip, 2)))], 1))


def pyramid(x, fine, coarse):
    near = fine(x)
    return near + functional.interpolate(coarse(near), size=near.shape[2:], mode="bilinear")


def windows(x, embed, attention):
    x = embed(x).permute(0, 2, 3, 1)
    n, h, w, c = x.shape
    tiles = x.reshape(n, h // 4, 4, w // 4, 4, c).transpose(2, 3).reshape(-1, 16, c)
    return attention(tiles, tiles, tiles)[0]


def patches(x, embed, encoder):
    return encoder(embed(x).flatten(2).transpose(1, 2)).mean(1)


def crnn(x, conv, lstm, head):
    return head(lstm(conv(x).mean(2).transpose(1, 2))[0])


def first_output(x, layer):
    return layer(x)[0]


def encoder(width):
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 2, 32, batch_first=True), 2)


def without(model, *blocks):
    for position in blocks:
        model.features[position] = nn.Identity()
    return model


def architectures():
    conv, zoo, chain = nn.Conv2d, torchvision.models, nn.Sequential
    cache = ("batch", 2, "past", 8)
    transposed = nn.ConvTranspose2d(3, 5, 3, 2, 1, output_padding=1)
    return {
        # Each kind of block is there once, since an export's time grows with the depth.
        "resnet": (zoo.ResNet(zoo.resnet.BasicBlock, [1, 1, 1, 1], 10), IMAGE),
        "mobilenet_v3": (without(zoo.mobilenet_v3_small(), 5, 6, 8, 10, 11), IMAGE),
        "shufflenet": (zoo.ShuffleNetV2([2, 1, 1], [24, 48, 96, 192, 64]), IMAGE),
        "squeezenet": (without(zoo.squeezenet1_1(), 4, 7, 10, 12), IMAGE),
        "flatten": (
            chain(conv(3, 4, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(196, 10)),
            {"x": ("batch", 3, 16, 16)},
        ),
        "dilated": (chain(conv(3, 6, 3, 2, dilation=2), conv(6, 6, (1, 5), groups=3)), IMAGE),
        "reflected": (conv(3, 4, 5, padding=2, padding_mode="reflect"), IMAGE),
        "transposed": (chain(transposed, nn.InstanceNorm2d(5), nn.PReLU()), IMAGE),
        "pixel_shuffle": (chain(conv(3, 12, 3), nn.PixelShuffle(2), conv(3, 2, 1)), IMAGE),
        "upsampled": (
            chain(nn.Upsample(scale_factor=1.5), conv(3, 4, 3), nn.GroupNorm(2, 4)),
            IMAGE,
        ),
        "unet": (
            Net(
                unet,
                conv(3, 4, 3, 1, 1),
                conv(4, 8, 1),
                nn.ConvTranspose2d(8, 4, 2, 2),
                conv(8, 2, 1),
            ),
            IMAGE,
        ),
        "pyramid": (Net(pyramid, conv(3, 4, 3, 2), conv(4, 4, 3, 2)), IMAGE),
        "windows": (
            Net(windows, conv(3, 16, 4, 4), nn.MultiheadAttention(16, 2, batch_first=True)),
            IMAGE,
        ),
        "patches": (Net(patches, conv(3, 16, 16, 16), encoder(16)), IMAGE),
        "crnn": (
            Net(crnn, conv(3, 8, 3, (2, 12)), nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 5)),
            IMAGE,
        ),
        "video": (
            chain(nn.Conv3d(3, 4, 3, (1, 2, 2)), nn.AvgPool3d(2)),
            {"x": ("batch", 3, "depth", "height", "width")},
        ),
        "audio": (
            chain(nn.Conv1d(2, 8, 4, 2), nn.GELU(), nn.ConvTranspose1d(8, 2, 4, 2)),
            {"x": ("batch", 2, "length")},
        ),
        "lstm": (Net(first_output, nn.LSTM(16, 8, 2, batch_first=True, bidirectional=True)), STEPS),
        "gru": (Net(first_output, nn.GRU(16, 8, batch_first=True)), STEPS),
        "gated_mlp": (
            chain(nn.LayerNorm(16), nn.Linear(16, 24), nn.GLU(), nn.Linear(12, 3)),
            STEPS,
        ),
        "einsum": (
            Net(lambda x, q: torch.einsum("bic,bjc->bij", q(x), x), nn.Linear(16, 16)),
            STEPS,
        ),
        "halved": (Net(lambda x, f: f(x[:, : x.shape[1] // 2]), nn.Linear(16, 4)), STEPS),
        "encoder": (encoder(16), STEPS),
        "decoder": (Decoder(), {"ids": ("batch", "length"), "keys": cache, "values": cache}),
    }


def inputs_at(inputs, sizes):
    shapes = {name: [sizes.get(dim, dim) for dim in dims] for name, dims in inputs.items()}
    return tuple(
        torch.randint(50, shape) if name == "ids" else torch.rand(shape)
        for name, shape in shapes.items()
    )


def export(dynamo):
    for name, (model, inputs) in architectures().items():
        axes = {
            key: {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
            for key, dims in inputs.items()
        }
        dynamic = {"dynamic_shapes": tuple(axes.values())} if dynamo else {"dynamic_axes": axes}
        path = Path(f"{name}.onnx")
        example = inputs_at(inputs, EXPORTED_AT)
        torch.onnx.export(
            model.eval(), example, path, input_names=list(inputs), dynamo=dynamo, **dynamic
        )
        tensors = inputs_at(inputs, RUN_AT)
        outputs = model(*tensors)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        shapes = {
            "inputs": {key: tensor.shape for key, tensor in zip(inputs, tensors, strict=True)},
            "outputs": [tensor.shape for tensor in outputs],
        }
        path.with_suffix(".json").write_text(json.dumps(shapes))
