"""What a script's steps mean, in plain NumPy; and a way to run the same script on the machines."""

import operator

import numpy as np

from triskel.kernels import words
from triskel.kernels.streams import KEY_BYTES, Stream
from triskel.machine.execution import Machine
from triskel.plan.ops import Call
from triskel.plan.schedule import schedule
from triskel.runtime.loopback import Loopback

BINARY = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
BINARY |= {"and": operator.and_, "xor": operator.xor}
BINARY |= {"shl": operator.lshift, "shr": operator.rshift}


def integers(array, ring):
    """Any whole numbers as elements of a ring: uint64, or Python's integers if it is wider."""
    array, mask = np.asarray(array), (1 << ring.bits) - 1
    if array.dtype == np.uint64 and ring.bits <= 64:
        return array & np.uint64(mask)
    array = words.to_integers(array) if array.dtype == words.WIDE else array.astype(object)
    return np.asarray(array & mask, object if ring.bits > 64 else np.uint64)


def unpacked(planes):
    """The bits of words, lowest first, along the last axis."""
    return np.unpackbits(np.ascontiguousarray(planes).view(np.uint8), axis=-1, bitorder="little")


def packed(bits):
    padding = [(0, 0)] * (bits.ndim - 1) + [(0, -bits.shape[-1] % 64)]
    octets = np.packbits(np.pad(bits.astype(bool), padding), axis=-1, bitorder="little")
    return np.ascontiguousarray(octets).view(np.uint64)


def interpret(script, draws=None):
    """The value of each step of a script with no loops. `draws` has the value of each draw."""
    values = {}
    with np.errstate(over="ignore"):
        for step in script.root.steps:
            if step.op == "draw":
                values[step] = draws[step.detail]
            else:
                value = meaning(step, *(values[arg] for arg in step.args))
                values[step] = integers(value, step.ring).reshape(step.shape)
    return values


def meaning(step, *args):
    x, detail = args[0] if args else None, step.detail
    match step.op:
        case "fill":
            return np.full(step.shape, detail, object if step.ring.bits > 64 else np.uint64)
        case "constant":
            return detail
        case "send" | "resize":
            return x
        case "sub_from":
            return detail - x
        case "sar_by":
            bits = step.ring.bits
            return ((x.astype(object) ^ 1 << bits - 1) - (1 << bits - 1)) >> detail
        case "alias":
            return x.reshape(-1)[detail : detail + step.size]
        case "strided":
            at = np.tensordot(detail.strides, np.indices(detail.shape), 1)
            return x.reshape(-1)[detail.offset + at]
        case "gather":
            return np.concatenate([x.reshape(-1) for x in args])
        case "to_planes":
            return packed(x.reshape(-1) >> np.arange(step.shape[0], dtype=np.uint64)[:, None] & 1)
        case "from_plane":
            return unpacked(x.reshape(-1))[: step.size].astype(np.uint64)
        case "one_hot":
            length = 64 * step.shape[-1]
            return packed(x[..., None] % length == np.arange(length))
        case "bit_at":
            bits = unpacked(x)
            return np.take_along_axis(bits, (args[1] % bits.shape[-1]).astype(int)[..., None], -1)
        case "select_sum":
            at = (np.arange(len(detail)) + args[1].astype(int)[..., None]) % len(detail)
            return np.moveaxis((detail[at] * unpacked(x)[..., None]).sum(-2), -1, 0)
    name = step.op.removesuffix("_by")
    return BINARY[name](x, args[1] if name == step.op else detail)


def _note(step, found, value):
    found[step] = integers(value, step.ring)


def execute(script, wanted):
    """The values that the hosts' machines give some steps."""
    found = {}
    for step in wanted:
        script.effect(step.host, Call(_note, step), [step])
    plan = schedule(script.root)
    hosts, groups = tuple(sorted(plan.hosts)), {g for inner in plan.walk() for g in inner.pools}
    keys = {group: bytes([i]) * KEY_BYTES for i, group in enumerate(groups)}

    def party(host):
        streams = {group: Stream(key) for group, key in keys.items() if host in group}
        return Machine(plan, host, hosts).run(found, streams, {}, None)

    with Loopback({host: party(host) for host in hosts}) as links:
        links.finish()
    return [found[step] for step in wanted]
