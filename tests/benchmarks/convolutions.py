"""ONNX models of mostly 3x3 convolutions, with odd sizes, residuals and strides."""

import functools

from tests.onnx_models import Model


def residual_stages(m, x, width, stages):
    for outputs, blocks, stride in stages:
        for block in range(blocks):
            strides = [stride if block == 0 else 1] * 2
            y = m.conv(m.conv(x, width, outputs, strides=strides), outputs, outputs, relu=False)
            if strides[0] > 1 or width != outputs:
                x = m.conv(x, width, outputs, (1, 1), relu=False, strides=strides)
            x, width = m.op("Relu", m.op("Add", x, y)), outputs
    return x


def residual_odd(m):
    x = m.conv(m.input((1, 5, 187, 251)), 5, 40)
    m.output(m.conv(residual_stages(m, x, 40, [(40, 1, 1), (72, 2, 2), (136, 2, 2)]), 136, 11, (1, 1), relu=False))


def resnet18(m):
    x = m.conv(m.input((1, 3, 224, 224)), 3, 64, (7, 7), strides=[2, 2])
    x = m.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])
    x = residual_stages(m, x, 64, [(64, 2, 1), (128, 2, 2), (256, 2, 2), (512, 2, 2)])
    m.output(m.op("Gemm", m.op("Flatten", m.op("GlobalAveragePool", x)), m.normal(512, 1000, scale=0.05)))


def unet(m):
    x, width, skips = m.input((1, 3, 136, 200)), 3, []
    for outputs in (32, 64, 128):
        skips.append(m.conv(m.conv(x, width, outputs), outputs, outputs))
        x, width = m.op("MaxPool", skips[-1], kernel_shape=[2, 2], strides=[2, 2]), outputs
    x, width = m.conv(m.conv(x, 128, 256), 256, 256), 256
    for skip in reversed(skips):
        up = m.op("ConvTranspose", x, m.normal(width, width // 2, 2, 2, scale=width**-0.5), strides=[2, 2])
        x = m.conv(m.conv(m.op("Concat", up, skip, axis=1), width, width // 2), width // 2, width // 2)
        width //= 2
    m.output(m.conv(x, width, 4, (1, 1), relu=False))


def plain_strided(m, size=(150, 94)):
    x, width = m.input((1, 64, *size)), 64
    for outputs, stride in ((64, 1), (64, 1), (96, 2), (96, 1), (96, 1), (192, 2), (192, 1), (192, 1)):
        x, width = m.conv(x, width, outputs, strides=[stride, stride]), outputs
    m.output(x)


def narrow(m):
    m.output(residual_stages(m, m.conv(m.input((1, 4, 121, 161)), 4, 16), 16, [(16, 2, 1), (24, 2, 2), (48, 2, 2)]))


def one_layer(m):
    m.output(m.conv(m.input((1, 64, 127, 129)), 64, 64))


def made(build, *arguments):
    build(m := Model(), *arguments)
    return m.proto(), m.feeds


MODELS = {
    "Residual, 187x251, 40 to 136 channels": functools.partial(made, residual_odd),
    "ResNet-18, 224x224": functools.partial(made, resnet18),
    "U-Net, 136x200": functools.partial(made, unet),
    "Plain with strides, 150x94": functools.partial(made, plain_strided),
    "Narrow residual, 16 to 48 channels": functools.partial(made, narrow),
    "One layer, 64 channels, 127x129": functools.partial(made, one_layer),
}
# A tenth of that model's pixels, and ten times as many.
RESIZED = {
    f"Plain with strides, {height}x{width}": functools.partial(made, plain_strided, (height, width))
    for height, width in ((47, 30), (474, 297))
}
