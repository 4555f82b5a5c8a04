"""Nearest-neighbour upsampling by powers of two is a broadcast."""

import pytest

torch = pytest.importorskip("torch")

import rewrite_support
from backend_support import check_calls, whole

aten = torch.ops.aten
F = torch.nn.functional
graphs = rewrite_support.graphs

CASES = {
    "images": ((2, 3, 4, 5), lambda x: F.interpolate(x, scale_factor=2)),
    "channels last": ((2, 3, 4, 5), lambda x: F.interpolate(x.permute(0, 3, 1, 2), scale_factor=(1, 4))),
    "by size": ((2, 3, 5), lambda x: F.interpolate(x, size=x.shape[-1] * 4, mode="nearest-exact")),
    "volumes": ((1, 2, 3, 1, 3), lambda x: F.interpolate(x, scale_factor=(2, 8, 1)).add_(1)),
    "a copy": ((2, 3, 4), lambda x: F.interpolate(x, scale_factor=1)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_it_takes_no_indices(quick_executor, graphs, name, dynamic):
    shape, function = CASES[name]
    check_calls(function, lambda: [(whole(*shape).requires_grad_(),)], quick_executor, dynamic=dynamic)
    assert graphs and not rewrite_support.calls(graphs, aten._unsafe_index.Tensor, aten.index.Tensor)


@pytest.mark.parametrize("options", [{"scale_factor": 2.1}, {"scale_factor": 3}, {"size": 9}, {"size": 2}])
def test_other_factors_keep_pytorchs_rule(cpu_executor, options):
    check_calls(lambda x: F.interpolate(x, **options), lambda: [(whole(2, 3, 4),)], cpu_executor)
