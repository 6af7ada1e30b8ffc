"""An exact argument, checked on a script of any size, that a host learns nothing from a message.

Put a host's messages in order. Suppose that each is d + g or -d + g, for a uniform draw d of its
ring and size that the host does not hold, and on which neither g nor any earlier message depends.
Then, whatever the secrets and the other draws are, those d map one to one onto the messages. So
the messages are uniform and independent of the secrets and of the host's own draws. All that the
host computes, its shares included, is a function of those and of its own inputs.

In a loop, d must be drawn in the same turn as the message is sent.
"""

from collections import defaultdict


def steps_of(block):
    """All steps, each after its arguments; a loop's body comes before the loop."""
    for step in block.steps:
        if step.op == "loop":
            yield from steps_of(step.detail.body)
        yield step


def unmasked(script):
    """The messages for which the argument fails."""
    numbers, depends, adds = {}, {}, {}
    held, seen, failures = defaultdict(int), defaultdict(int), []
    steps = list(steps_of(script.root))
    # Sets of draws are the bits of an integer.
    for step in steps:
        if step.op == "draw":
            held[step.host] |= numbers.setdefault(step.detail, 1 << len(numbers))
    drawn_in = defaultdict(int)
    for step in steps:
        if step.op not in ("send", "loop", "barrier"):
            assert all(arg.host in (step.host, "") for arg in step.args)
        depends[step] = adds[step] = numbers[step.detail] if step.op == "draw" else 0
        drawn_in[step.block] |= adds[step]
        for arg in step.args:
            depends[step] |= depends[arg]
        if step.op == "carry":
            # It may hold anything from before the loop, but nothing that this turn draws.
            depends[step] = sum(
                drawn for block, drawn in drawn_in.items() if block is not step.block
            )
        elif step.op == "loop":
            depends[step] = sum(drawn_in.values())
        elif step.op in ("add", "sub", "xor"):
            x, y = step.args
            adds[step] = adds[x] & ~depends[y] | adds[y] & ~depends[x]
        elif step.op in ("add_by", "sub_by", "sub_from", "xor_by", "send"):
            adds[step] = adds[step.args[0]]
        if step.op == "send" and step.size:
            if not adds[step] & drawn_in[step.block] & ~held[step.host] & ~seen[step.host]:
                failures.append(step)
            seen[step.host] |= depends[step]
    return failures
