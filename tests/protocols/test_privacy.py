"""What a host sees does not depend on the secrets, and these tests notice when it does.

In a tiny ring, every value of every draw is tried at once: element i of each array lives in
world i. At full size, `masking` checks an exact argument instead.
"""

import math

import numpy as np
import pytest
from protocols.masking import unmasked
from protocols.reference import integers, interpret, packed, unpacked

from triskel.plan.loops import Loop
from triskel.plan.steps import BIT, Ring, Script
from triskel.protocols import (
    aes,
    bits,
    compare,
    guard,
    lookup,
    multiply,
    shuffle,
    transfer,
    truncate,
)
from triskel.protocols.shares import Additive, Both, Trio, reshare


class Stage:
    """A script whose secrets come from hosts that see nothing else."""

    def __init__(self, secrets, worlds):
        self.script, self.secrets, self.worlds = Script(), iter(secrets), worlds
        self.trio = Trio(self.script, "left", "right", "dealer")

    def secret(self, bits, owner="outsider", shape=()):
        value = self.script.fill(owner, Ring(bits), (*shape, self.worlds), 0)
        words = np.full(value.shape, next(self.secrets) % (1 << bits), np.uint64)
        return transfer.share(self.trio, self.script.constant(owner, value.ring, words))

    def to(self, *hosts):
        return Trio(self.script, *hosts)


def product(s, times=multiply.product):
    return reshare(times(s.secret(2), s.secret(2)))


def fixed_product(s):
    x, y = s.secret(3, "left"), s.secret(3, "right")
    return truncate.truncate(multiply.doubled_product(x, y), 2, BIT)


def with_dealers_term(s):
    x = s.secret(3, "left")
    terms = Additive(Both(x.c.left, x.dealt.halves.right), x.dealt.a)
    return truncate.truncate(terms, 1, Ring(3))


def bit_used_twice(s):
    bit, x = s.secret(1), s.secret(1)
    return reshare(multiply.times_bit(bit, x)), reshare(multiply.times_bit(bit, x.plus(1)))


def times_the_dealers(s):
    x = s.secret(2)
    return reshare(multiply.times_dealers(x, x.e))


#: Each protocol, two lists of secrets, and the hosts that own or are told one of them.
TINY = {
    "share from outside": (lambda s: s.secret(3), [0], [5], ""),
    **{
        f"share from {owner}": (lambda s, owner=owner: s.secret(3, owner), [0], [5], owner)
        for owner in ("left", "right", "dealer")
    },
    **{
        f"reveal to {to}": (lambda s, to=to: transfer.reveal(s.secret(3), to), [0], [5], to)
        for to in ("left", "right", "dealer", "recipient")
    },
    **{
        f"move to {hosts}": (
            lambda s, h=hosts: transfer.move(s.secret(2), s.to(*h.split())),
            [0],
            [3],
            "",
        )
        for hosts in ("x y z", "right dealer left", "dealer x left", "x left right")
    },
    "product": (product, [0, 0], [1, 3], ""),
    "doubled product": (lambda s: product(s, multiply.doubled_product), [0, 0], [1, 3], ""),
    "truncated product": (fixed_product, [0, 0], [1, 1], "left right"),
    "truncation": (lambda s: truncate.truncate(s.secret(3).additive, 1, Ring(3)), [0], [-1], ""),
    "truncation with a dealer's term": (with_dealers_term, [0], [-1], ""),
    "early truncation": (
        lambda s: truncate.truncate(s.secret(3).additive, 1, Ring(3), early=True),
        [0],
        [-1],
        "",
    ),
    "extension": (lambda s: truncate.extend(s.secret(3), Ring(4)), [0], [-1], ""),
    "other roles": (
        lambda s: reshare(
            multiply.product(*(s.secret(2).cast_as(s.to("dealer", "left", "right")) for _ in "xy"))
        ),
        [0, 0],
        [1, 3],
        "",
    ),
    "exact truncation": (
        lambda s: truncate.truncate(s.secret(2).additive, 1, BIT, exact=True),
        [0],
        [1],
        "",
    ),
    "widening": (lambda s: reshare(truncate.widen(s.secret(3), Ring(4))), [0], [-1], ""),
    "full widening": (
        lambda s: reshare(truncate.widen_full(s.secret(1), Ring(2), signed=True)),
        [0],
        [1],
        "",
    ),
    "bit to number": (
        lambda s: reshare(multiply.bit_to_number(s.secret(1), Ring(3))),
        [0],
        [1],
        "",
    ),
    "bit times value": (
        lambda s: reshare(multiply.times_bit(s.secret(1), s.secret(2))),
        [0, 0],
        [1, 3],
        "",
    ),
    "one bit used twice": (bit_used_twice, [0, 0], [1, 1], ""),
    "times the dealer's factor": (times_the_dealers, [0], [3], ""),
    "sign": (lambda s: compare.negative(s.secret(3).masked, 3), [1], [-4], ""),
    "zero test": (lambda s: compare.is_zero(s.secret(3).masked, 3), [0], [6], ""),
    "digits": (lambda s: bits.decompose(s.secret(1), 1), [0], [1], ""),
    # The first secret passes its guard, and the second fails it.
    "guard": (lambda s: guard.outside(s.secret(4).masked, 2), [3], [9], ""),
}


def draws_of(script):
    return {step.detail: step for step in script.root.steps if step.op == "draw"}


def in_worlds(step, value):
    """An array as rows that each have one number for each world, with their width in bits."""
    if step.ring.planes:
        return unpacked(value.reshape(-1, step.shape[-1])), 1
    return value.reshape(-1, step.shape[-1]), step.ring.bits


def enumerated(protocol, secrets, mutate=None):
    """For each host, the sorted list of its views over all worlds: its draws and its messages."""

    def recorded(worlds):
        protocol(stage := Stage(secrets, worlds))
        if mutate:
            mutate(stage.script)
        return stage.script

    def width(step):
        return math.prod(step.shape[:-1]) * (1 if step.ring.planes else step.ring.bits)

    total = sum(map(width, draws_of(recorded(64)).values()))
    assert total <= 20
    script = recorded(worlds := max(64, 1 << total))
    world, draws = np.arange(worlds, dtype=np.uint64), {}
    for draw, step in draws_of(script).items():
        rows, ring = [], BIT if step.ring.planes else step.ring
        for _ in range(math.prod(step.shape[:-1])):
            rows.append(integers(world, ring))
            world = world >> ring.bits
        value = packed(np.array(rows)) if step.ring.planes else np.array(rows)
        draws[draw] = value.reshape(step.shape)

    views, used = {}, {}
    for step, value in interpret(script, draws).items():
        if step.op in ("draw", "send"):
            rows, size = in_worlds(step, value)
            for row in rows:
                views[step.host] = views.get(step.host, np.uint64(0)) << size | row
                used[step.host] = used.get(step.host, 0) + size
    assert max(used.values()) <= 64
    return {host: np.sort(view) for host, view in views.items()}


def who_can_tell(name, mutate=None):
    protocol, *lists, told = TINY[name]
    first, second = (enumerated(protocol, secrets, mutate) for secrets in lists)
    return {host for host in first if (first[host] != second[host]).any()} - set(told.split())


@pytest.mark.parametrize("name", TINY)
def test_each_hosts_view_is_distributed_the_same_for_two_secrets(name):
    assert who_can_tell(name) == set()


@pytest.mark.parametrize("to", ["left", "right", "dealer", "recipient"])
def test_a_recipient_learns_the_result_and_no_more(to):
    def protocol(s):
        transfer.reveal(product(s), to)

    one, also_one, two = (enumerated(protocol, x)[to] for x in ([1, 1], [3, 3], [1, 2]))
    assert (one == also_one).all() and (one != two).any()


@pytest.mark.parametrize(("to", "early"), [("left", False), ("left", True), ("dealer", True)])
def test_a_player_that_learns_a_rounded_value_learns_about_the_dropped_bits(to, early):
    """1/4 and 3/4 both round to 0 or to 1. With the result, a player's view tells them apart."""

    def views(secret):
        def protocol(s):
            x = truncate.truncate(s.secret(3, "right").additive, 2, BIT, early=early)
            transfer.reveal(x, to)

        return set(np.unique(enumerated(protocol, [secret])[to]).tolist())

    assert views(1) != views(3)


def test_exact_rounding_leaks_nothing_of_the_dropped_bits():
    def protocol(s):
        transfer.reveal(truncate.truncate(s.secret(2).additive, 1, BIT, exact=True), "dealer")

    # Both 1/2 and 1 round to 1.
    assert (enumerated(protocol, [1])["dealer"] == enumerated(protocol, [2])["dealer"]).all()


def copies(script, position):
    draw = list(draws_of(script))[position]
    return [step for step in script.root.steps if step.detail is draw]


def left_out(position):
    def mutate(script):
        for step in copies(script, position):
            step.op, step.detail = "fill", 0

    return mutate


def used_twice(position):
    def mutate(script):
        steps = copies(script, position)
        kind = steps[0].detail.group, steps[0].ring, steps[0].shape
        for draw, other in draws_of(script).items():
            if (draw.group, other.ring, other.shape) == kind and draw is not steps[0].detail:
                for step in steps:
                    step.detail = draw
                return
        raise LookupError

    return mutate


def known_to_the_receiver(position):
    def mutate(script):
        steps = copies(script, position)
        for host in {"left", "right", "dealer"} - {step.host for step in steps}:
            script.step("draw", host, steps[0].ring, steps[0].shape, (), steps[0].detail)

    return mutate


@pytest.mark.parametrize("mutation", [left_out, known_to_the_receiver])
@pytest.mark.parametrize("name", ["product", "bit times value", "sign", "truncation"])
def test_the_views_differ_if_a_mask_is_spoilt(name, mutation):
    # The last draw but one masks a message between left and right, or the dealer's.
    assert any(who_can_tell(name, mutation(position)) for position in (-1, -2, -3))


@pytest.mark.parametrize("name", ["one bit used twice", "sign", "zero test"])
def test_the_views_differ_if_a_mask_is_used_twice(name):
    assert any(who_can_tell(name, used_twice(position)) for position in (-1, -2, -3))


def in_a_loop(s):
    x = s.secret(64)
    loop = Loop(s.script, 3)
    y = x.map(loop.carry)
    loop.close(reshare(multiply.product(y, x)).arrays(), [])


FULL = {
    "move": lambda s: transfer.move(s.secret(64), s.to("dealer", "x", "left")),
    "product": lambda s: reshare(multiply.product(s.secret(64), s.secret(64))),
    "truncation": lambda s: truncate.truncate(
        multiply.doubled_product(s.secret(64), s.secret(64)), 19, Ring(64)
    ),
    "early truncation": lambda s: truncate.truncate(
        multiply.doubled_product(s.secret(64), s.secret(64)), 19, Ring(64), early=True
    ),
    "extension": lambda s: truncate.extend(s.secret(64), Ring(128)),
    "exact truncation": lambda s: truncate.truncate(
        s.secret(64).additive, 18, Ring(128), exact=True
    ),
    "widening": lambda s: reshare(truncate.widen(s.secret(32), Ring(128))),
    "full widening": lambda s: reshare(truncate.widen_full(s.secret(32), Ring(64), signed=True)),
    "bit times value": lambda s: reshare(multiply.times_bit(s.secret(1), s.secret(64))),
    "sign": lambda s: compare.negative(s.secret(64).masked, 64),
    "zero test": lambda s: compare.is_zero(s.secret(64).masked, 64),
    "leading bit": lambda s: compare.leading_bit(s.secret(64).masked, 9),
    "digits": lambda s: bits.compose(bits.decompose(s.secret(32), 8), Ring(32)),
    "guard": lambda s: guard.outside(s.secret(64).masked, 32),
    "lookup": lambda s: lookup.lookup(s.secret(32).masked, [range(64)], Ring(64)),
    "shuffle": lambda s: shuffle.shuffle(s.secret(64)),
    "a permutation undone": lambda s: shuffle.place(
        s.secret(64), shuffle.Permutation.random(s.trio, (s.worlds,)), undo=True
    ),
}


def full_size(protocol):
    protocol(stage := Stage([0, 0], 100))
    return stage.script


@pytest.mark.parametrize(
    "protocol",
    [*FULL.values(), in_a_loop, lambda s: aes.encrypt(*(s.secret(1, shape=(128,)) for _ in "kb"))],
    ids=[*FULL, "loop", "aes"],
)
def test_at_full_size_every_message_has_a_mask_of_its_own(protocol):
    assert unmasked(full_size(protocol)) == []


@pytest.mark.parametrize("mutation", [left_out, used_twice, known_to_the_receiver])
@pytest.mark.parametrize("name", list(FULL)[1:])
def test_the_argument_fails_if_one_mask_is_spoilt(name, mutation):
    spoilt = 0
    script = full_size(FULL[name])
    draws = list(enumerate(draws_of(script).values()))
    sound = [(step, step.op, step.detail) for step in script.root.steps]
    for position, step in draws[:: 1 + len(draws) // 16]:
        if step.shape == (1,) and step.ring.bits == 128:
            continue  # These choose the orders, and mask nothing.
        del script.root.steps[len(sound) :]
        for each, op, detail in sound:
            each.op, each.detail = op, detail
        try:
            mutation(position)(script)
        except LookupError:
            continue
        spoilt += 1
        assert unmasked(script), position
    assert spoilt or mutation is used_twice


def test_the_argument_fails_for_a_mask_that_every_turn_of_a_loop_shares():
    stage = Stage([0], 4)
    x, (mask, _) = stage.secret(64), stage.script.draw(("left", "dealer"), Ring(64), (4,))
    loop = Loop(stage.script, 2)
    half = loop.carry(x.dealt.halves.left)
    stage.script.send(half + mask, "right")
    loop.close([half * half], [])
    assert len(unmasked(stage.script)) == 1


def test_no_host_knows_all_three_orders_of_a_shuffle():
    script = full_size(FULL["shuffle"])
    groups = [draw.group for draw, step in draws_of(script).items() if step.ring.bits == 128]
    assert sorted(groups) == [("dealer", "left"), ("dealer", "right"), ("left", "right")]
