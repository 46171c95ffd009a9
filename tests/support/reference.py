"""A naive interpreter for the builder's operators, on Python integers. It imports nothing of the product.

A tensor is a dict from index to value, in row-major order. Each operator takes the builder's arguments, and
notes each named stage in `seen` before its int64 register wraps it.
"""

from itertools import product
from math import prod


class Misfit(Exception):
    """The operands' sizes do not suit the operator."""


def indices(*shape):
    if min(shape, default=1) < 1:
        raise Misfit
    return product(*map(range, shape))


def shape_of(x):
    return tuple(i + 1 for i in next(reversed(x)))


def tensor(nested):
    if not isinstance(nested, list):
        return {(): nested}
    return {(i, *rest): value for i, part in enumerate(nested) for rest, value in tensor(part).items()}


def int64(seen, name, x):
    seen[name] = x
    return {at: (value + 2**63) % 2**64 - 2**63 for at, value in x.items()}


def of_channel(values, channel):
    return values[channel if len(values) > 1 else 0] if isinstance(values, list) else values


def pair(value):
    return value if isinstance(value, tuple) else (value, value)


def sides(padding):
    """Top, bottom, left and right."""
    padding = pair(padding)
    return padding if len(padding) == 4 else (padding[0], padding[0], padding[1], padding[1])


def requantise(seen, x, multiplier=1, offset=0, shift=0, zero_point=0):
    p = int64(seen, "rq.p", {at: v * of_channel(multiplier, at[0]) for at, v in x.items()})
    t = int64(seen, "rq.t", {at: v + of_channel(offset, at[0]) for at, v in p.items()})
    q = int64(seen, "rq.q", {at: v // 2 ** of_channel(shift, at[0]) for at, v in t.items()})
    return int64(seen, "rq.y", {at: v + zero_point for at, v in q.items()})


def add_up(seen, prefix, rows, bias=0):
    """`rows` holds each output's terms in tap order, with None for a tap outside the image. The bias comes last."""
    partial, acc = {}, {}
    for at, row in rows.items():
        running = partial[*at, 0] = 0
        for tap, term in enumerate(row):
            running = partial[*at, tap + 1] = running + (term or 0)
        acc[at] = running + of_channel(bias, at[0])
    seen[f"{prefix}.partial"] = partial
    return int64(seen, f"{prefix}.acc", acc)


def weighted(seen, prefix, x, weights, bias, rows, scaling):
    seen[f"{prefix}.x"], seen[f"{prefix}.w"] = x, weights
    seen[f"{prefix}.bias"] = tensor(bias if isinstance(bias, list) else [bias])
    seen[f"{prefix}.term"] = {
        (*at, tap): term for at, row in rows.items() for tap, term in enumerate(row) if term is not None
    }
    return requantise(seen, add_up(seen, prefix, rows, bias), **scaling)


def windows(x, kernel, stride, padding, dilation=1):
    """For each output pixel, the input pixel under each tap."""
    (_, height, width), (top, bottom, left, right) = shape_of(x), sides(padding)
    (kh, kw), (sh, sw), (dh, dw) = pair(kernel), pair(stride), pair(dilation)
    rows = len(range(-top, height + bottom - (kh - 1) * dh, sh))
    columns = len(range(-left, width + right - (kw - 1) * dw, sw))
    return {
        (i, j): [(i * sh - top + a * dh, j * sw - left + b * dw) for a, b in indices(kh, kw)]
        for i, j in indices(rows, columns)
    }


def conv(seen, x, weights, bias=0, stride=1, padding=0, dilation=1, groups=1, **scaling):
    w = {(o, a, b, c): v for (o, c, a, b), v in tensor(weights).items()}
    outputs, kh, kw, depth = shape_of(w)
    rows, under = {}, windows(x, (kh, kw), stride, padding, dilation)
    for o in range(outputs):
        first = o // (outputs // groups) * depth
        for at, pixels in under.items():
            rows[o, *at] = [
                x[first + c, *pixel] * w[o, a, b, c] if (0, *pixel) in x else None
                for (a, b), pixel in zip(indices(kh, kw), pixels, strict=True)
                for c in range(depth)
            ]
    return weighted(seen, "conv", x, w, bias, rows, scaling)


def conv_transpose(seen, x, weights, bias=0, stride=1, padding=0, output_padding=0, dilation=1, groups=1, **scaling):
    """Each input pixel stamps the kernel on the output."""
    given, (channels, height, width), (top, bottom, left, right) = tensor(weights), shape_of(x), sides(padding)
    (_, per_group, kh, kw), depth = shape_of(given), channels // groups
    (sh, sw), (dh, dw), (eh, ew) = pair(stride), pair(dilation), pair(output_padding)
    tall = (height - 1) * sh + (kh - 1) * dh + 1 - top - bottom + eh
    wide = (width - 1) * sw + (kw - 1) * dw + 1 - left - right + ew
    w = {(c // depth * per_group + o, a, b, c % depth): v for (c, o, a, b), v in given.items()}
    rows = {at: [None] * (kh * kw * depth) for at in indices(groups * per_group, tall, wide)}
    for (c, i, j), value in x.items():
        for o, a, b in indices(per_group, kh, kw):
            at = c // depth * per_group + o, i * sh + a * dh - top, j * sw + b * dw - left
            if at in rows:
                rows[at][(a * kw + b) * depth + c % depth] = value * given[c, o, a, b]
    return weighted(seen, "convT", x, w, bias, rows, scaling)


def dense(seen, x, weights, bias=0, **scaling):
    rows = {
        (o, *pixel): [x[c, *pixel] * weight for c, weight in enumerate(weights[o])]
        for o, *pixel in indices(len(weights), *shape_of(x)[1:])
    }
    return weighted(seen, "dense", x, tensor(weights), bias, rows, scaling)


def relu(seen, x):
    return {at: v if v > 0 else 0 for at, v in x.items()}


def leaky_relu(seen, x, multiplier, shift):
    p = int64(seen, "leaky.p", {at: v * multiplier if v < 0 else 0 for at, v in x.items()})
    return {at: p[at] // 2**shift if v < 0 else v for at, v in x.items()}


def clamp(seen, x, lo, hi):
    return {at: lo if v < lo else hi if v > hi else v for at, v in x.items()}


def table(seen, x, entries, first=0):
    return {at: entries[v - first] for at, v in clamp(seen, x, first, first + len(entries) - 1).items()}


def broadcast(a, b):
    """Both operands have the same rank."""
    shapes = shape_of(a), shape_of(b)
    if any(m != n and 1 not in (m, n) for m, n in zip(*shapes, strict=True)):
        raise Misfit
    for at in indices(*map(max, *shapes)):
        left, right = (tuple(0 if n == 1 else i for i, n in zip(at, shape, strict=True)) for shape in shapes)
        yield at, a[left], b[right]


def add(seen, a, b):
    return {at: u + v for at, u, v in broadcast(a, b)}


def subtract(seen, a, b):
    return {at: u - v for at, u, v in broadcast(a, b)}


def multiply(seen, a, b):
    return {at: u * v for at, u, v in broadcast(a, b)}


def pooled(x, kernel, stride, padding):
    under = windows(x, kernel, stride or kernel, padding)
    return {(c, *at): [x.get((c, *pixel)) for pixel in under[at]] for c in range(shape_of(x)[0]) for at in under}


def max_pool(seen, x, kernel, stride=None, padding=0):
    return {at: max(v for v in row if v is not None) for at, row in pooled(x, kernel, stride, padding).items()}


def average_pool(seen, x, kernel, stride=None, padding=0):
    count, acc = prod(pair(kernel)), add_up(seen, "pool", pooled(x, kernel, stride, padding))
    return {at: v // count for at, v in int64(seen, "pool.t", {at: v + count // 2 for at, v in acc.items()}).items()}


def concat(seen, *parts, axis=0):
    if len({shape_of(x)[:axis] + shape_of(x)[axis + 1 :] for x in parts}) > 1:
        raise Misfit
    joined, start = {}, 0
    for x in parts:
        joined |= {(*at[:axis], start + at[axis], *at[axis + 1 :]): v for at, v in x.items()}
        start += shape_of(x)[axis]
    return dict(sorted(joined.items()))


def reshape(seen, x, shape):
    return dict(zip(indices(*shape), x.values(), strict=True))


def pixel_shuffle(seen, x, factor):
    (channels, height, width), r = shape_of(x), factor
    return {
        (c, i, j): x[c * r * r + i % r * r + j % r, i // r, j // r]
        for c, i, j in indices(channels // r**2, height * r, width * r)
    }


def subpos_split(seen, x, order=(0, 1, 2, 3)):
    channels, height, width = shape_of(x)
    if height % 2 or width % 2:
        raise Misfit
    return [
        {(c, i, j): x[c, 2 * i + p // 2, 2 * j + p % 2] for c, i, j in indices(channels, height // 2, width // 2)}
        for p in order
    ]


def run(steps, inputs):
    """Steps are (operator, operands, arguments), where an operand is a place in the list of inputs and results.

    Returns that list, and the values of every site by (node, name).
    """
    tensors, sites = list(inputs), {}
    for node, (operator, operands, arguments) in enumerate(steps):
        seen = {f"in.{place}" if place else "in": tensors[i] for place, i in enumerate(operands)}
        results = globals()[operator](seen, *(tensors[i] for i in operands), **arguments)
        for place, result in enumerate(results if isinstance(results, list) else [results]):
            tensors.append(int64(seen, f"out.{place}" if place else "out", result))
        sites |= {(node, name): values for name, values in seen.items()}
    return tensors, sites
