"""A plug-in, for a vendor's operator that keeps a leaky sum of squares."""

import prover


@prover.operator("AcmeLeakyEnergy")
def leaky_energy(op, x, taps, *, leak, shift):
    v = op.register("v", (x * taps) >> shift, "int16")
    level = op.state("level", x.shape, "uint32")
    now = op.assign(level, level - (level >> leak) + v * v)
    return now, op.bit_length(now)
