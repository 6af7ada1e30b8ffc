"""Sparse blocks, identity and zero blocks, and the jaxpr counters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from triskel.errors import ArgumentError, ArgumentTypeError
from triskel.jacobian import (
    count_muls,
    count_muls_jaxpr,
    eye_like,
    eye_like_copy,
    get_largest_tensor,
    jacve,
    zeros_like,
)

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3) / 7


@jax.custom_vjp
def half_gradient(x):
    return x


half_gradient.defvjp(lambda x: (x, None), lambda _, cotangent: (0.5 * cotangent,))


@pytest.mark.parametrize(
    ("fun", "stored", "partners"),
    [
        (lambda x: jnp.sin(x) * x, (2, 3), [2, 3, 0, 1]),
        (lambda x: jax.nn.relu(jnp.expm1(x)), (2, 3), [2, 3, 0, 1]),
        (lambda x: half_gradient(x).T, (), [3, 2, 1, 0]),
        (lambda x: jnp.exp(x).sum(1), (2, 3), [1, 0, None]),
        (lambda x: x @ X.T, (2, 3), [2, None, 0, None]),
        (lambda x: x - x.mean(1, keepdims=True), (3, 3), [2, None, 0, None]),
    ],
)
def test_sparse_blocks_store_little(fun, stored, partners, assert_same, run):
    def both(x):
        (block,) = jacve(fun, "fwd", sparse_representation=True)(x)
        return block, block.dense(), block.dense(jnp.eye(4)), jax.jacrev(fun)(x)

    block, dense, cut, want = run(both, X)
    assert (block.val.shape, block.shape) == (stored, want.shape)
    assert [dim.other_id for dim in block.out_dims + block.primal_dims] == partners
    assert_same((dense, cut), (want, want))


def test_unconnected_blocks_are_none():
    got = jacve(lambda x, y: (x, 2 * y), "fwd", (0, 1), sparse_representation=True)(1.0, 2.0)
    assert [[block and block.dense() for block in row] for row in got] == [[1, None], [None, 2]]


def test_a_batch_of_sparse_blocks(run):
    batch = jax.vmap(jacve(jnp.square, "fwd", sparse_representation=True))
    np.testing.assert_array_equal(run(lambda x: batch(x)[0].dense(), X), [*map(np.diag, 2 * X)])


def test_zeros_like():
    (var,) = jax.make_jaxpr(jnp.sin)(X.astype(np.float16)).jaxpr.invars
    zeros = zeros_like(var, np.ones(4, np.float16))
    assert (zeros.shape, zeros.dtype, zeros.any()) == ((2, 3, 4), np.float16, False)
    assert zeros_like(1.0, 2.0).shape == ()


@pytest.mark.parametrize(
    ("shape", "out_len", "want"),
    [
        ((), 0, 1),
        ((1, 1, 1, 1), 2, 1),
        ((2, 3, 3, 2), 2, np.eye(6)),
        ((2, 3), 1, np.eye(2, 3)),
        ((2, 2, 3, 2, 2), 3, np.einsum("ad,be,c->abcde", np.eye(2), np.eye(2), np.ones(3))),
    ],
)
def test_identities(shape, out_len, want, run):
    def identities(large, small):
        return eye_like(shape, out_len), *(eye_like_copy(shape, out_len, i) for i in (large, small))

    for got in run(identities, np.eye(8), np.eye(1)):
        np.testing.assert_array_equal(got, np.reshape(want, shape).astype("f4"), strict=True)


def test_get_largest_tensor():
    assert get_largest_tensor([1.0, X, jax.ShapeDtypeStruct((5,), "f4")]) == 6
    assert get_largest_tensor([]) == 0


@pytest.mark.parametrize(
    ("fun", "muls"),
    [
        (lambda x: x * x + jnp.sin(x), 6),
        (lambda x: x * 1.0 * -1.0 / 1.0, 0),
        (lambda x: 1 / x + jnp.square(x) + x**0.5, 18),
        (lambda x: x**5 + x**-2 + x**0, 6 * (3 + 2)),
        (lambda x: x.prod(1), 4),
        (lambda x: jnp.cumprod(x, 0), 3),
        (lambda x: x.at[0].multiply(x[1]), 3),
        (lambda x: x @ x.T, 12),
        (lambda x: lax.conv(x[None], jnp.ones((5, 2, 2)), (1,), "VALID"), 5 * 2 * 4),
        (jax.jit(lambda x: jax.nn.relu(x * x)), 6),
        (lambda x: lax.scan(lambda c, row: (c * row, None), x[0], x)[0], 6),
        (lambda x: lax.cond(x[0, 0] > 0, lambda: x * x, lambda: x * x * x), 12),
    ],
)
def test_count_muls(fun, muls):
    closed = jax.make_jaxpr(fun)(X)
    assert count_muls_jaxpr(closed) == count_muls_jaxpr(closed.jaxpr) == muls
    assert sum(map(count_muls, closed.eqns)) == muls


@pytest.mark.parametrize(
    ("call", "error", "name"),
    [
        (lambda: eye_like((2, 2), 3), ArgumentError, "out_len"),
        (lambda: eye_like((2, -2), 1), ArgumentError, "shape"),
        (lambda: eye_like(4, 1), ArgumentTypeError, "shape"),
        (lambda: eye_like_copy((2, 2), 1, np.ones(3)), ArgumentError, "iota"),
        (lambda: zeros_like("x", X), ArgumentTypeError, "invar"),
        (lambda: get_largest_tensor(3), ArgumentTypeError, "tensors"),
        (lambda: count_muls(jnp.sin), ArgumentTypeError, "eqn"),
        (lambda: count_muls_jaxpr(jnp.sin), ArgumentTypeError, "jaxpr"),
    ],
)
def test_bad_arguments(call, error, name):
    with pytest.raises(error, match=f"{name} must"):
        call()
