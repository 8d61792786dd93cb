"""Well-known kinds of network, written as their users write them and exported by PyTorch. The weights are seeded."""

import functools
import io
import itertools
import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional


def conv(inputs, outputs, kernel=1, stride=1, groups=1, activation=nn.ReLU):
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self, *body, shortcut=None):
        super().__init__()
        self.body, self.shortcut = nn.Sequential(*body), shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


def classifier(width, classes=1000):
    return nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)


def resnet50():
    layers, width = [conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)], 64
    for inner, blocks, first_stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for stride in (first_stride, *[1] * (blocks - 1)):
            body = conv(width, inner), conv(inner, inner, 3, stride), conv(inner, 4 * inner, activation=nn.Identity)
            shortcut = None if width == 4 * inner else conv(width, 4 * inner, 1, stride, activation=nn.Identity)
            layers, width = [*layers, Residual(*body, shortcut=shortcut), nn.ReLU()], 4 * inner
    return nn.Sequential(*layers, *classifier(width))


def mobilenet_v2():
    layers, width = [conv(3, 32, 3, 2, activation=nn.ReLU6)], 32
    stages = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)
    for expansion, outputs, blocks, first_stride in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            inner = width * expansion
            body = [conv(width, inner, activation=nn.ReLU6)] if expansion > 1 else []
            body += [conv(inner, inner, 3, stride, inner, nn.ReLU6), conv(inner, outputs, activation=nn.Identity)]
            layers.append((Residual if stride == 1 and width == outputs else nn.Sequential)(*body))
            width = outputs
    return nn.Sequential(*layers, conv(width, 1280, activation=nn.ReLU6), *classifier(1280))


silu_conv = functools.partial(conv, activation=nn.SiLU)


class SplitStage(nn.Module):
    """YOLOv8's C2f: half of the channels go through the blocks, and every result is kept."""

    def __init__(self, inputs, outputs, blocks=1, kind=nn.Sequential):
        super().__init__()
        half = outputs // 2
        self.first, self.last = silu_conv(inputs, outputs), silu_conv((2 + blocks) * half, outputs)
        self.blocks = nn.ModuleList(kind(silu_conv(half, half, 3), silu_conv(half, half, 3)) for _ in range(blocks))

    def forward(self, x):
        parts = list(self.first(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.last(torch.cat(parts, 1))


class Yolo(nn.Module):
    """At the size of YOLOv8n, with its decoding."""

    def __init__(self, classes=80, bins=16):
        super().__init__()
        self.stem, self.bins, self.classes, widths = silu_conv(3, 16, 3, 2), bins, classes, (64, 128, 256)
        self.stages = nn.ModuleList(
            nn.Sequential(silu_conv(width // 2, width, 3, 2), SplitStage(width, width, blocks, Residual))
            for width, blocks in ((32, 1), (64, 2), (128, 2), (256, 1))
        )
        self.before_pools, self.after_pools = silu_conv(256, 128), silu_conv(512, 256)
        self.up = nn.ModuleList([SplitStage(384, 128), SplitStage(192, 64)])
        self.strided = nn.ModuleList([silu_conv(64, 64, 3, 2), silu_conv(128, 128, 3, 2)])
        self.down = nn.ModuleList([SplitStage(192, 128), SplitStage(384, 256)])
        self.boxes, self.scores = (
            nn.ModuleList(nn.Sequential(silu_conv(w, n, 3), silu_conv(n, n, 3), nn.Conv2d(n, n, 1)) for w in widths)
            for n in (4 * bins, classes)
        )
        self.expectation = nn.Conv2d(bins, 1, 1, bias=False)

    def features(self, x):
        maps = [self.stem(x)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        pools = [self.before_pools(maps.pop())]
        for _ in range(3):
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        rising = [self.after_pools(torch.cat(pools, 1))]
        for stage in self.up:
            rising.append(stage(torch.cat([functional.interpolate(rising[-1], scale_factor=2), maps.pop()], 1)))
        levels = [rising.pop()]
        for strided, stage in zip(self.strided, self.down, strict=True):
            levels.append(stage(torch.cat([strided(levels[-1]), rising.pop()], 1)))
        return levels

    def forward(self, x):
        levels = self.features(x)
        rows = [torch.cat([a(y), b(y)], 1).flatten(2) for a, b, y in zip(self.boxes, self.scores, levels, strict=True)]
        boxes, scores = torch.cat(rows, 2).split([4 * self.bins, self.classes], 1)
        sides = self.expectation(boxes.view(1, 4, self.bins, -1).transpose(2, 1).softmax(1)).view(1, 4, -1)
        cells = [torch.cartesian_prod(*(torch.arange(int(n)) + 0.5 for n in y.shape[2:])).T.flip(0) for y in levels]
        strides = torch.cat([torch.full(c.shape[1:], 8.0 * 2**i) for i, c in enumerate(cells)])
        low, high = torch.cat(cells, 1) - sides[:, :2], torch.cat(cells, 1) + sides[:, 2:]
        return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * strides, scores.sigmoid()], 1)


class UNet(nn.Module):
    def __init__(self, widths=(32, 64, 128, 256, 256)):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(conv(inputs, outputs, 3), conv(outputs, outputs, 3))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.up = nn.ModuleList(twice(2 * width, max(width // 2, widths[0])) for width in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x):
        skips = [self.down[0](x)]
        for stage in self.down[1:]:
            skips.append(stage(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for stage in self.up:
            larger = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
            x = stage(torch.cat([skips.pop(), larger], 1))
        return self.head(x)


class SelfAttention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.qkv, self.out = heads, nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        batch, tokens, width = x.shape
        q, k, v = self.qkv(x).reshape(batch, tokens, 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind(0)
        return self.out(functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, tokens, width))


def mlp(width):
    return nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)


def transformer(width, heads, depth):
    pairs = [(Residual(nn.LayerNorm(width), SelfAttention(width, heads)), Residual(*mlp(width))) for _ in range(depth)]
    return nn.Sequential(*(block for pair in pairs for block in pair), nn.LayerNorm(width))


class VisionTransformer(nn.Module):
    """ViT-Tiny/16."""

    def __init__(self, width=192):
        super().__init__()
        self.patches, self.blocks = nn.Conv2d(3, width, 16, 16), transformer(width, 3, 12)
        self.token, self.positions = nn.Parameter(torch.randn(1, 1, width)), nn.Parameter(torch.randn(1, 197, width))
        self.head = nn.Linear(width, 1000)

    def forward(self, x):
        x = torch.cat([self.token, self.patches(x).flatten(2).transpose(1, 2)], 1)
        return self.head(self.blocks(x + self.positions)[:, 0])


def shared_mlp(*widths):
    pairs = itertools.pairwise(widths)
    return nn.Sequential(*(m for a, b in pairs for m in (nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU())))


class Pooled(nn.Module):
    """A vector from a set of points."""

    def __init__(self, widths, outputs):
        super().__init__()
        self.points = shared_mlp(*widths, 1024)
        self.head = nn.Sequential(
            nn.Linear(1024, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, outputs)
        )

    def forward(self, x):
        return self.head(self.points(x).max(2)[0])


class Aligned(nn.Module):
    """PointNet's learnt transform."""

    def __init__(self, width):
        super().__init__()
        self.width, self.matrix = width, Pooled((width, 64, 128), width * width)

    def forward(self, x):
        matrix = self.matrix(x).view(-1, self.width, self.width) + torch.eye(self.width)
        return torch.bmm(x.transpose(2, 1), matrix).transpose(2, 1)


def pointnet():
    return nn.Sequential(Aligned(3), shared_mlp(3, 64), Aligned(64), Pooled((64, 128), 40), nn.LogSoftmax(1))


class Recurrent(nn.Module):
    def __init__(self, kind=nn.GRU, inputs=64, width=256, **options):
        super().__init__()
        self.layers = kind(inputs, width, 2, batch_first=True, **options)
        self.head = nn.Linear(width * (1 + self.layers.bidirectional), 10)

    def forward(self, x):
        return self.head(self.layers(x)[0])


def leaky_conv(inputs, outputs, kernel, dilation=1):
    layer = nn.Conv2d(inputs, outputs, kernel, dilation=dilation, padding=dilation * (kernel - 1) // 2)
    return nn.Sequential(layer, nn.LeakyReLU(), nn.BatchNorm2d(outputs))


class Dilated(nn.Module):
    """Three growing receptive fields, joined."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.chain = nn.ModuleList(
            [leaky_conv(inputs, outputs, 3), leaky_conv(outputs, outputs, 3, 2), leaky_conv(outputs, outputs, 2, 2)]
        )
        self.join = leaky_conv(3 * outputs, outputs, 1)

    def forward(self, x):
        return self.join(torch.cat([x := layer(x) for layer in self.chain], 1))


class RangeSegmenter(nn.Module):
    """In the manner of SalsaNext."""

    def __init__(self, widths=(32, 64, 128, 256, 256), classes=20):
        super().__init__()
        context = [(leaky_conv(n, 32, 1), Residual(leaky_conv(32, 32, 3), leaky_conv(32, 32, 3, 2))) for n in (5, 32)]
        self.context = nn.Sequential(*(block for pair in context for block in pair))
        self.down = nn.ModuleList(
            Residual(Dilated(a, b), shortcut=leaky_conv(a, b, 1)) for a, b in itertools.pairwise(widths)
        )
        self.up = nn.ModuleList([Dilated(64 + 256, 128), Dilated(32 + 128, 64), Dilated(16 + 64, 32)])
        self.head = nn.Conv2d(32, classes, 1)

    def forward(self, x):
        skips = [self.down[0](self.context(x))]
        for stage in self.down[1:]:
            skips.append(stage(functional.avg_pool2d(skips[-1], 3, 2, 1)))
        x = skips.pop()
        for stage in self.up:
            x = stage(torch.cat([functional.pixel_shuffle(x, 2), skips.pop()], 1))
        return self.head(x).softmax(1)


def exported(build, *shape):
    """The ONNX model and its feeds. Batch norms learn the input's statistics, so that activations keep their scale."""
    torch.manual_seed(0)
    model, x, file = build(), torch.randn(shape), io.BytesIO()
    for module in model.modules():
        if hasattr(module, "running_var"):
            module.momentum = 1.0
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model(x)
        torch.onnx.export(model.eval(), (x,), file, input_names=["x"], opset_version=17, dynamo=False)
    return onnx.load_from_string(file.getvalue()), {"x": x.numpy()}


MODELS = {
    "ResNet-50": functools.partial(exported, resnet50, 1, 3, 224, 224),
    "MobileNetV2": functools.partial(exported, mobilenet_v2, 1, 3, 224, 224),
    "YOLOv8n": functools.partial(exported, Yolo, 1, 3, 640, 640),
    "U-Net": functools.partial(exported, UNet, 1, 3, 256, 256),
    "ViT-Tiny": functools.partial(exported, VisionTransformer, 1, 3, 224, 224),
    "PointNet": functools.partial(exported, pointnet, 1, 3, 2048),
    "GRU": functools.partial(exported, Recurrent, 1, 100, 64),
    "Range segmenter": functools.partial(exported, RangeSegmenter, 1, 5, 64, 512),
}
