"""The cell of ConvLSTM1D, 2D and 3D, as a Scan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from irconv.graph.expr import Expr, Port

from ..arguments import Activation, Count, Counts, DataFormat
from ..builder import LayerBuilder, Value, dim_of, rank_of
from ..table import UnknownError
from .activations import activate
from .convolution import convolve, filters_first


@dataclass
class ConvCell:
    kernel: Value
    recurrent_kernel: Value
    bias: Value | None
    filters: int
    window: tuple[Counts, str, Counts]
    """The strides, padding and dilation of the input's convolution."""
    data_format: DataFormat
    activation: Activation
    recurrent_activation: Activation

    def gates(self, b: LayerBuilder, steps: Expr) -> Expr:
        """What the inputs add to the gates, channels-first. All steps are convolved at once."""
        images = b.channels_first(steps.reshape(-1, *steps.shape[2:]).value, self.data_format)
        y = b.op(convolve(b, images, self.kernel, self.bias, *self.window))
        return y.reshape(*steps.shape[:2], *y.shape[1:])

    def state_like(self, gates: Expr) -> Expr:
        """Zeros in the shape that Keras gives a state."""
        _, batch, _, *plane = gates.shape
        is_first = self.data_format == "channels_first"
        sizes = [self.filters, *plane] if is_first else [*plane, self.filters]
        return gates.op.full([batch, *sizes], 0, gates.dtype)

    def scan(
        self,
        b: LayerBuilder,
        gates: Expr,
        states: Sequence[Value],
        mask: Expr | None,
    ) -> tuple[Expr, list[Value]]:
        """The hidden state after each step, and the last states. A masked step changes nothing."""
        op = b.op
        if len(states) not in (0, 2):
            raise UnknownError(f"it has 2 states, and is given {len(states)}")
        states = states or [self.state_like(gates).value] * 2
        initial = [op(b.channels_first(state, self.data_format)) for state in states]
        sequences = [gates] if mask is None else [gates, mask.along(0, gates.rank)]
        kernel = op(filters_first(b, self.recurrent_kernel))
        reach = [kernel.fixed_size(axis) - 1 for axis in range(2, kernel.rank)]
        pads = [*(n // 2 for n in reach), *(n - n // 2 for n in reach)]

        def apply(x: Expr, activation: Activation) -> Expr:
            with b.within(op.builder.graph):
                y = activate(b, b.restored(x.value, self.data_format), activation)
                return op(b.channels_first(y, self.data_format))

        def step(h: Expr, c: Expr, given: Expr, counts: Expr | None = None) -> list[Expr]:
            i, f, g, o = (given + op.Conv(h, kernel, pads=pads)).split(4, 1)
            i, f, o = (apply(gate, self.recurrent_activation) for gate in (i, f, o))
            carry = f * c + i * apply(g, self.activation)
            hidden = o * apply(carry, self.activation)
            if counts is not None:
                hidden, carry = op.Where(counts, hidden, h), op.Where(counts, carry, c)
            return [hidden, carry, hidden]

        ports: list[Port] = [(n, x.dims, x.dtype) for n, x in zip("hc", initial, strict=True)]
        ports += [(n, x.dims[1:], x.dtype) for n, x in zip("xm", sequences, strict=False)]
        body = op.subgraph(step, *ports)
        *finals, sequence = op.emit(
            "Scan", *initial, *sequences, outputs=3, body=body, num_scan_inputs=len(sequences)
        )
        sequence = sequence if self.data_format == "channels_first" else sequence.move_axis(2, -1)
        return sequence, [b.restored(final.value, self.data_format) for final in finals]


def conv_cell(
    b: LayerBuilder,
    x: Value,
    *,
    filters: Count,
    kernel_size: list[Count],
    strides: Counts = 1,
    padding: str = "valid",
    data_format: DataFormat = None,
    dilation_rate: Counts = 1,
    activation: Activation = "tanh",
    recurrent_activation: Activation = "sigmoid",
    use_bias: bool = True,
) -> ConvCell:
    if rank_of(x) != len(kernel_size) + 3:
        raise UnknownError("its input is no batch of sequences of images")
    channels = dim_of(x, 2 if data_format == "channels_first" else -1)
    return ConvCell(
        b.weight("kernel", [*kernel_size, channels, 4 * filters]),
        b.weight("recurrent_kernel", [*kernel_size, filters, 4 * filters]),
        b.weight("bias", [4 * filters]) if use_bias else None,
        filters,
        (strides, padding, dilation_rate),
        data_format,
        activation,
        recurrent_activation,
    )
