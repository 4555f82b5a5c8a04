"""Times the planning of a transformer's forward and backward graphs. It needs no GPU.

    python benchmarks/planning.py --layers 5,48

Planning is all from binding the sizes to printing the kernels for an H100, in CPU time. The first plan
of a graph is timed alone; then come new sequence lengths, of which those count that need no new kernel.
"""

import statistics
import time

import torch
import torch.nn.functional as F
from torch import nn
from torch._functorch import config
from torch._functorch.aot_autograd import make_boxed_func
from torch._subclasses import FakeTensorMode

from fusewright._torch.backend import Options, trace
from fusewright._torch.lowering.compiled import CompiledGraph
from options import make_parser, save

BATCH, WIDTH, HEADS, VOCABULARY = 8, 1024, 16, 32768
FIRST_LENGTH = 1000
NEW_LENGTHS = range(840, 1000, 8)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + F.dropout(self.out(attended.transpose(1, 2).flatten(2)), 0.1)
        return x + F.dropout(self.down(F.gelu(self.up(self.norms[1](x)))), 0.1)


class Transformer(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.Sequential(*(Layer() for _ in range(layers)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, ids):
        logits = self.head(self.layers(self.embedding(ids)))
        return F.cross_entropy(logits.flatten(0, 1).float(), ids.flatten())


def traced_graphs(layers: int) -> list[torch.fx.GraphModule]:
    graphs = []

    def compiler(module):
        graphs.append(module)
        return make_boxed_func(module.forward)

    torch.compiler.reset()
    with FakeTensorMode(), config.patch(force_non_lazy_backward_lowering=True):
        model, ids = Transformer(layers), torch.zeros(BATCH, FIRST_LENGTH, dtype=torch.int64)
        torch._dynamo.mark_dynamic(ids, 1)
        torch.compile(model, backend=lambda *graph: trace(*graph, compiler, Options()), fullgraph=True)(ids)
    return graphs


def inputs_at(module: torch.fx.GraphModule, length: int) -> list:
    def number(size):
        if not isinstance(size, torch.SymInt):
            return size
        return int(size.node.expr.subs(dict.fromkeys(size.node.expr.free_symbols, length)))

    def concrete(value):
        if not isinstance(value, torch.Tensor):
            return number(value)
        sizes, strides = map(number, value.shape), map(number, value.stride())
        return torch.empty_strided([*sizes], [*strides], dtype=value.dtype, device="meta")

    return [concrete(node.meta["val"]) for node in module.graph.find_nodes(op="placeholder")]


def measure(layers: int) -> dict[str, float]:
    modules = traced_graphs(layers)
    graphs = [CompiledGraph(module) for module in modules]

    def plan(length):
        inputs = [inputs_at(module, length) for module in modules]
        start = time.process_time()
        plans = [graph.plan(given, "sm_90") for graph, given in zip(graphs, inputs, strict=True)]
        seconds = time.process_time() - start
        return seconds, [kernel.source for plan in plans for kernel in plan.kernels]

    first, sources = plan(FIRST_LENGTH)
    known, again = set(sources), []
    for length in NEW_LENGTHS:
        seconds, launched = plan(length)
        if known.issuperset(launched):
            again.append(seconds / len(launched))
        known.update(launched)
    return {
        "ATen nodes": sum(len(module.graph.nodes) for module in modules),
        "kernels": len(sources),
        "first plan s": first,
        "lengths with no new kernel": len(again),
        "new length, ms a kernel": 1e3 * statistics.median(again),
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--layers", default="5,48", help="the depths to plan, with commas between")
    options = parser.parse_args()
    torch.set_default_dtype(torch.bfloat16)
    rows = {}
    for layers in map(int, options.layers.split(",")):
        row = rows[layers] = measure(layers)
        print(f"{layers:3} layers   " + "   ".join(f"{key} {value:.4g}" for key, value in row.items()))
    save(options, rows)


if __name__ == "__main__":
    main()
