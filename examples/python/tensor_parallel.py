"""Inference of a transformer block whose weights are split among the ranks.

Each has some of the attention heads and some of the hidden units. A block takes two all-reduces.

    torchrun --nproc-per-node 2 tensor_parallel.py
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, scaled_dot_product_attention

import adverb.torch  # noqa: F401 (An installed package needs no import.)

HEADS_PER_RANK = 2
HEAD_WIDTH = 16


def share(weights: Tensor, dim: int = 0) -> Tensor:
    return weights.chunk(dist.get_world_size(), dim)[dist.get_rank()].clone()


def summed(partial: Tensor) -> Tensor:
    dist.all_reduce(partial)
    return partial


class Shard:
    """Layers that widen are split by their outputs, and those that narrow by their inputs."""

    def __init__(self, block: nn.TransformerEncoderLayer) -> None:
        attention = block.self_attn
        thirds = zip(
            attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
        )
        self.query_key_value = [(share(weight), share(bias)) for weight, bias in thirds]
        self.mix, self.mix_bias = share(attention.out_proj.weight, 1), attention.out_proj.bias
        self.up, self.up_bias = share(block.linear1.weight), share(block.linear1.bias)
        self.down, self.down_bias = share(block.linear2.weight, 1), block.linear2.bias
        self.norm1, self.norm2 = block.norm1, block.norm2

    def __call__(self, tokens: Tensor) -> Tensor:
        normed = self.norm1(tokens)
        heads = (
            linear(normed, weight, bias).unflatten(-1, (HEADS_PER_RANK, -1)).transpose(1, 2)
            for weight, bias in self.query_key_value
        )
        attended = scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + summed(linear(attended, self.mix)) + self.mix_bias
        hidden = gelu(linear(self.norm2(tokens), self.up, self.up_bias))
        return tokens + summed(linear(hidden, self.down)) + self.down_bias


def main() -> None:
    dist.init_process_group("adverb")
    size = dist.get_world_size()
    torch.manual_seed(0)
    heads = size * HEADS_PER_RANK
    width = heads * HEAD_WIDTH
    block = nn.TransformerEncoderLayer(
        width, heads, 4 * width, activation="gelu", batch_first=True, norm_first=True
    ).eval()
    tokens = torch.randn(2, 10, width)

    with torch.inference_mode():
        torch.testing.assert_close(Shard(block)(tokens), block(tokens))
    if dist.get_rank() == 0:
        print(f"{size} ranks computed the output of one process")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
