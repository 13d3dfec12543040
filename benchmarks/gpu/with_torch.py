"""The layers as PyTorch's own, which have its fastest kernels behind them."""

import torch
from torch.nn import functional

from benchmarks.gpu.models import EPSILON
from benchmarks.gpu.timing import Calls


class Layers:
    """Images are `[batch, channels, height, width]` here, and channels last in memory."""

    relu = staticmethod(torch.relu)
    relu6 = staticmethod(functional.relu6)
    tanh = staticmethod(torch.tanh)
    exp = staticmethod(torch.exp)
    sqrt = staticmethod(torch.sqrt)
    at_least = staticmethod(torch.clamp_min)

    def __init__(self, arrays, device):
        self._tensors = [[_parameter(array, device) for array in layer] for layer in arrays]

    def softmax(self, x):
        return torch.softmax(x, -1)

    def row_sum(self, x):
        return x.sum(1)

    def spatial_mean(self, x):
        return x.mean((2, 3))

    def dense(self, x, weights):
        return functional.linear(x, *self._tensors[weights])

    def batch_norm(self, x, weights):
        scale, offset, mean, variance = self._tensors[weights]
        return functional.batch_norm(x, mean, variance, scale, offset, eps=EPSILON)

    def layer_norm(self, x, weights):
        scale, offset, _, _ = self._tensors[weights]
        return functional.layer_norm(x, scale.shape, scale, offset, EPSILON)

    def conv(self, x, weights, stride, groups):
        (filters,) = self._tensors[weights]
        return functional.conv2d(x, filters, None, stride, filters.shape[-1] // 2, groups=groups)

    def max_pool(self, x):
        return functional.max_pool2d(x, 3, 2, 1)

    def attention(self, qkv, heads):
        split = [x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in qkv]
        return functional.scaled_dot_product_attention(*split).transpose(1, 2).flatten(2)

    def lstm(self, x, weights):
        """Step by step, since `torch.compile` does not take `nn.LSTM`."""
        h = c = x.new_zeros(x.shape[1], 128)
        for features in x.unbind():
            i, f, g, o = self.dense(torch.cat([features, h], 1), weights).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h


class EagerLayers(Layers):
    _module = None

    def lstm(self, x, weights):
        """`nn.LSTM`, which is cuDNN's."""
        if self._module is None:
            matrix, bias = self._tensors[weights]
            self._module = module = torch.nn.LSTM(64, 128, device=x.device)
            module.weight_ih_l0.copy_(matrix[:, :64])
            module.weight_hh_l0.copy_(matrix[:, 64:])
            module.bias_ih_l0.copy_(bias)
            module.bias_hh_l0.zero_()
        return self._module(x)[0][-1]


def _parameter(array, device):
    """In PyTorch's order of axes. CUDA graphs would copy a plain tensor in on every call."""
    tensor = torch.tensor(array, device=device)
    if tensor.ndim == 4:
        tensor = tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
    else:
        tensor = tensor.t().contiguous()
    return torch.nn.Parameter(tensor, requires_grad=False)


def prepare(forward, arrays, x, options, is_compiled=False):
    device = "cuda" if options.device == "gpu" else "cpu"
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    allows_tf32 = options.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allows_tf32
    layers = (Layers if is_compiled else EagerLayers)(arrays, device)

    def model(given):
        return forward(layers, given.permute(0, 3, 1, 2) if given.ndim == 4 else given)

    if is_compiled:
        model = torch.compile(model, mode="reduce-overhead", dynamic=False, fullgraph=True)
    resident = torch.tensor(x, device=device)

    def on_device():
        result = model(resident)
        if device == "cuda":
            torch.cuda.synchronize()
        return result

    return Calls(lambda: model(torch.from_numpy(x).to(device)).cpu().numpy(), on_device)


def prepare_compiled(forward, arrays, x, options):
    return prepare(forward, arrays, x, options, is_compiled=True)
