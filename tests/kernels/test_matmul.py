import functools
import gc
import importlib.util
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from triskel.kernels import matmul, matmul_jobs, matmul_loops, memory, words

every_ring = pytest.mark.parametrize("bits", [32, 64, 128])


def random(rng, bits, *shape):
    data = bytearray(rng.bytes(int(np.prod(shape)) * bits // 8))
    return np.frombuffer(data, words.DTYPES[bits]).reshape(shape)


def unaligned(array):
    moved = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.mT.copy().mT,
    "reversed": lambda x: x[::-1, ::-1, ::-1],
    "upside down": lambda x: x[:, ::-1],
    "spaced": lambda x: x.repeat(2, axis=2)[..., ::2],
    "one matrix": lambda x: np.broadcast_to(x[:1], x.shape),
    "one row": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "one column": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "unaligned": unaligned,
}


def expected(left, right):
    if left.dtype != words.WIDE:
        return left @ right
    if left.size * right.shape[2] < 10**4:
        return words.from_integers(words.to_integers(left) @ words.to_integers(right), 128)
    # Python's integers are too slow here, but float64 multiplies 16-bit digits exactly.
    a, b = (np.ascontiguousarray(x)[..., None].view("<u2") for x in (left, right))
    # Along the terms lie a's digits from the lowest, and b's from the highest.
    a = np.concatenate(np.moveaxis(a, -1, 0), axis=2, dtype=float)
    b = np.concatenate(np.moveaxis(b, -1, 0)[::-1], axis=1, dtype=float)
    digits, carry = [], np.uint64(0)
    for terms in left.shape[2] * np.arange(1, 9):
        carry = (carry >> 16) + (a[..., :terms] @ b[:, -terms:]).astype(np.uint64)
        digits.append(carry.astype("<u2"))
    return np.stack(digits, axis=-1).view(words.WIDE)[..., 0]


def check(rng, bits, shape, layouts=("rows", "rows")):
    batch, m, k, n = shape
    left = LAYOUTS[layouts[0]](random(rng, bits, batch, m, k))
    right = LAYOUTS[layouts[1]](random(rng, bits, batch, k, n))
    padded = random(rng, bits, batch * m * n + 32)
    want = padded.copy()
    want[16:-16] = expected(left, right).ravel()
    matmul.prepare(padded[16:-16].reshape(batch, m, n), left, right)()
    assert padded.tobytes() == want.tobytes(), (shape, layouts)


def sweep(bits, cases, sides=(1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 23, 33, 40)):
    rng = np.random.default_rng(bits)
    for _ in range(cases):
        shape = rng.choice([1, 1, 3, 6]), *rng.choice(sides, 3)
        check(rng, bits, shape, rng.choice([*LAYOUTS, *["rows", "columns"] * 3], 2))


@every_ring
def test_the_other_width_of_vector(bits, monkeypatch):
    """A CPU gets 256 bits or 512, and LLVM can run either on any."""
    monkeypatch.setattr(memory, "VECTOR", 96 - memory.VECTOR)
    monkeypatch.setattr(matmul_loops, "run", other_width().run)
    monkeypatch.setattr(matmul_jobs, "_STRASSEN_FROM", {4: 32, 8: 32, 16: 32})
    sweep(bits, 300)
    for shape in (1, 31, 259, 131), (1, 70, 65, 67), (1, 2, 300, 100), (1, 100, 300, 1):
        check(np.random.default_rng(0), bits, shape)
    test_words_of_all_ones_carry_correctly(bits, 257)


@functools.cache
def other_width():
    spec = importlib.util.spec_from_file_location("other_width", matmul_loops.__file__)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.VECTOR != matmul_loops.VECTOR
    return module


@every_ring
def test_small_shapes_in_every_layout(bits):
    sweep(bits, 600)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 100, 100, 100),
        (1, 64, 784, 128),
        (1, 128, 128, 10),
        (1, 2048, 100, 1),
        (1, 1, 2048, 100),
        (1, 13, 1100, 301),
        (1, 531, 131, 37),
        (1, 263, 259, 261),
        (1003, 3, 3, 3),
    ],
    ids=str,
)
@every_ring
def test_shapes_of_real_work(bits, shape):
    rng = np.random.default_rng(0)
    for layout in ("rows", "columns"):
        check(rng, bits, shape, (layout, layout))


@every_ring
def test_strassen_at_every_depth_with_odd_sides(bits, monkeypatch):
    monkeypatch.setitem(matmul_jobs._STRASSEN_FROM, bits // 8, 4)
    sweep(bits, 60, sides=(4, 7, 8, 13, 19, 32, 47))


@every_ring
def test_temporaries_that_outgrow_the_kept_workspace(bits, monkeypatch):
    monkeypatch.setitem(matmul_jobs._STRASSEN_FROM, bits // 8, 16)
    monkeypatch.setattr(matmul, "_KEPT_BYTES", matmul_loops.PACKING)
    monkeypatch.setattr(matmul, "_kept", None)
    check(np.random.default_rng(0), bits, (2, 40, 35, 37))


@pytest.mark.parametrize("k", [255, 256, 257, 65537])
@every_ring
def test_words_of_all_ones_carry_correctly(bits, k):
    for m, n in [(1, 1), (5, 1), (1, 9), (7, 5)]:
        left, right = (words.from_integers(np.full(s, -1), bits) for s in [(1, m, k), (1, k, n)])
        out = np.empty((1, m, n), left.dtype)
        matmul.prepare(out, left, right)()
        assert (words.to_integers(out) == k * (2**bits - 1) ** 2 % 2**bits).all()


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 0, 4), (2, 3, 4, 0)])
@every_ring
def test_empty_sides(bits, shape):
    check(np.random.default_rng(0), bits, shape)


@pytest.mark.parametrize("layouts", [("rows", "one matrix"), ("columns", "reversed")])
@every_ring
def test_a_replay_reads_the_new_contents(bits, layouts):
    rng = np.random.default_rng(0)
    buffers = [LAYOUTS[name](random(rng, bits, 2, 9, 9)) for name in (layouts[0], "rows")]
    left, right = buffers[0], LAYOUTS[layouts[1]](buffers[1])
    out = random(rng, bits, 2, 9, 9)
    replay = matmul.prepare(out, left, right)
    for _ in range(3):
        for buffer in buffers:
            buffer[...] = random(rng, bits, 2, 9, 9)
        replay()
        assert out.tobytes() == expected(left, right).tobytes()


@every_ring
def test_a_prepared_product_keeps_its_operands_alive(bits):
    rng = np.random.default_rng(0)
    left, right, out = (random(rng, bits, 1, 20, 20) for _ in range(3))
    replay = matmul.prepare(out, left.copy(), right.copy())
    gc.collect(0)
    _reusing_freed_memory = [np.zeros_like(left) for _ in range(8)]
    replay()
    assert out.tobytes() == expected(left, right).tobytes()


@every_ring
def test_a_product_split_over_threads(bits, monkeypatch):
    monkeypatch.setattr(matmul, "_THREADS", 3)
    monkeypatch.setattr(matmul, "_PRODUCTS_PER_THREAD", 1)
    rng = np.random.default_rng(0)
    for shape in [(7, 9, 8, 5), (2, 50, 30, 20), (2, 20, 30, 50), (1, 1, 40, 30), (1, 1, 9, 1)]:
        check(rng, bits, shape)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads(monkeypatch):
    monkeypatch.setattr(matmul, "_THREADS", 3)
    monkeypatch.setattr(matmul, "_PRODUCTS_PER_THREAD", 1)
    job = np.random.default_rng(0), 64, (7, 9, 8, 5)
    check(*job)
    child = multiprocessing.get_context("fork").Process(target=check, args=job)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@every_ring
def test_threads_do_not_share_a_workspace(bits):
    rng = np.random.default_rng(0)
    jobs = [[random(rng, bits, 1, 130, 130) for _ in range(3)] for _ in range(3)]

    def results(replay, out):
        return {(replay(), out.tobytes())[1] for _ in range(20)}

    replays = [matmul.prepare(*job) for job in jobs]
    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(results, replays, [out for out, _, _ in jobs]))
    assert seen == [{expected(left, right).tobytes()} for _, left, right in jobs]


@every_ring
def test_arrays_that_do_not_go_together_are_refused(bits):
    out, x = (np.zeros((1, 4, 4), words.DTYPES[bits]) for _ in range(2))
    with pytest.raises(ValueError, match="does not give"):
        matmul.prepare(out, x, x[:, :3])
    with pytest.raises(ValueError, match="contiguous"):
        matmul.prepare(out.mT, x, x)
    with pytest.raises(TypeError, match="No ring"):
        matmul.prepare(out, x, np.zeros((1, 4, 4)))
