"""Runs many cases as the outputs of one fusion, since each simulated kernel takes time to compile."""

import torch

from fusewright import DataType, FusionDefinition

INF = float("inf")
NAN = float("nan")

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2]
NARROW = [*FLOAT8, torch.float16, torch.bfloat16]
FLOATS = [*NARROW, torch.float32, torch.float64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]


def datatype(dtype):
    return DataType(str(dtype).removeprefix("torch."))


def widened(x):
    return x.float() if x.dtype in NARROW else x


def sample(*shape, dtype=torch.float32):
    """Small values, the same on every run."""
    x = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=torch.float64)
    if dtype.is_floating_point:
        return x.to(dtype)
    return x > 0 if dtype == torch.bool else (x * 3).long().to(dtype)


def on_device(x, device):
    """Moves a tensor and keeps its strides and offset."""
    if not isinstance(x, torch.Tensor) or device == "cpu":
        return x
    storage = x.untyped_storage().to(device=torch.device(device))
    return torch.empty(0, dtype=x.dtype, device=device).set_(storage, x.storage_offset(), x.shape, x.stride())


def assert_same(actual, expected, name=""):
    """Requires the type and the shape; floats may differ by PyTorch's default tolerance for the type."""
    actual = actual.cpu()
    assert actual.dtype == expected.dtype, name
    tolerances = {}
    if expected.dtype == torch.float64:
        tolerances = {"rtol": 1e-12, "atol": 1e-13}
    if expected.dtype in FLOAT8:
        info = torch.finfo(expected.dtype)
        tolerances = {"rtol": info.eps, "atol": info.tiny * info.eps}
        actual, expected = actual.float(), expected.float()
    torch.testing.assert_close(
        actual, expected, equal_nan=True, msg=lambda text: f"{name}: {text}", **tolerances
    )


class Cases:
    """Collects inputs and expected results on `fd`; `check` runs them, also as rebuilt from `repr`."""

    def __init__(self, device):
        self.fd = FusionDefinition()
        self.ops = self.fd.ops
        self.device = device
        self.inputs = []
        self.expected = []

    def tensor(self, x):
        self.inputs.append(on_device(x, self.device))
        return self.fd.define_tensor([-1] * x.ndim, dtype=datatype(x.dtype))

    def scalar(self, number, dtype):
        self.inputs.append(number)
        return self.fd.define_scalar(dtype)

    def expect(self, handle, expected):
        assert handle.dtype() == datatype(expected.dtype), self.line_of(handle)
        assert handle.ndim == expected.ndim, self.line_of(handle)
        self.fd.add_output(handle)
        self.expected.append((self.line_of(handle), expected))

    def line_of(self, handle):
        return next(line for line in self.fd._recording.lines if handle._name in line)

    def check(self):
        for fd in (self.fd, rebuilt(self.fd)):
            outputs = fd.execute(self.inputs)
            for output, (line, expected) in zip(outputs, self.expected, strict=True):
                assert_same(output, expected, line)


def rebuilt(fd):
    names = {}
    exec(repr(fd), names)
    assert repr(names["fd"]) == repr(fd)
    return names["fd"]
