"""Generates text with int4 weights that are written in plain PyTorch, and with a static cache.

    python examples/generate_int4.py "The capital of France is"

On a GPU each step is one CUDA graph, whose kernels unpack the weights in registers.
"""

import argparse
import time

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

GROUP = 32  # inputs that share a scale and an offset


class Int4Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        groups = weight.detach().float().contiguous().unflatten(1, (-1, GROUP))
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scale = ((high - low) / 15).clamp(min=1e-6)
        codes = ((groups - low) / scale).round().to(torch.uint8)
        self.packed = nn.Buffer(codes[..., 0::2] | codes[..., 1::2] << 4)
        self.scale, self.offset = nn.Buffer(scale.to(weight.dtype)), nn.Buffer(low.to(weight.dtype))
        self.bias = bias

    def forward(self, x: Tensor) -> Tensor:
        codes = torch.stack((self.packed & 15, self.packed >> 4), -1).flatten(-2)
        return F.linear(x, (codes.to(x.dtype) * self.scale + self.offset).flatten(1), self.bias)


def quantise(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, (nn.Linear, Conv1D)):  # GPT-2's Conv1D is a transposed Linear
            weight = child.weight.t() if isinstance(child, Conv1D) else child.weight
            setattr(module, name, Int4Linear(weight, child.bias))
        else:
            quantise(child)


@torch.no_grad()
def generate(
    model: transformers.PreTrainedModel, prompt: Tensor, count: int, compiles: bool = True
) -> Tensor:
    """Gives the likeliest next token, `count` times over."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=max(256, prompt.shape[1] + count))

    def next_token(tokens: Tensor) -> Tensor:
        logits = model(input_ids=tokens, past_key_values=cache, use_cache=True).logits
        return logits[:, -1:].argmax(-1)

    step = torch.compile(next_token, backend="fusewright", mode="reduce-overhead") if compiles else next_token
    tokens = [next_token(prompt)]
    for _ in range(count - 1):
        tokens.append(step(tokens[-1]))
    return torch.cat(tokens, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face Hub")
    parser.add_argument("--tokens", type=int, default=40)
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float16).to(device)
    quantise(model.base_model)
    start = time.perf_counter()
    tokens = generate(
        model, tokenizer(options.prompt, return_tensors="pt").input_ids.to(device), options.tokens
    )
    print(options.prompt + tokenizer.decode(tokens[0]))
    print(f"[{options.tokens} tokens in {time.perf_counter() - start:.1f} s, compiling included]")


if __name__ == "__main__":
    main()
