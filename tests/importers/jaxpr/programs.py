"""Ordinary JAX programs, each with its inputs. None knows that it will run on shares."""

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from importers.jaxpr.harness import on_grid
from jax import lax
from sklearn.datasets import load_digits, load_iris

from triskel import scaling

rng = np.random.default_rng(1)
_iris, _digits = load_iris(), load_digits()
_rows = rng.permutation(150)[:24]
IRIS = on_grid(_iris.data[_rows] + rng.uniform(-0.04, 0.04, (24, 4)))
X = on_grid((IRIS - IRIS.mean(0)) / IRIS.std(0))
SPECIES = _iris.target[_rows].astype(np.int32)
Y = on_grid(X @ [0.5, -1.0, 0.25, 1.0] + rng.normal(size=24) / 4)
DIGITS = on_grid(_digits.images[:4, :, :, None] / 8 - 1 + rng.normal(size=(4, 8, 8, 1)) / 8)
NUMERALS = _digits.target[:4].astype(np.int32)
SEQUENCE = on_grid(rng.normal(size=(6, 8)))
TOKENS = np.array([3, 41, 0, 17, 3, 49], np.int32)
LENGTH = np.array(4, np.int32)

PROGRAMS = {}


def program(*arrays):
    def register(fn):
        PROGRAMS[fn.__name__] = (fn, *arrays)
        return fn

    return register


def weights(*shape, seed=0):
    fan_in = np.prod(shape[:-1] or shape)
    return on_grid(np.random.default_rng(seed).normal(size=shape) / np.sqrt(fan_in))


def filled(init, *args):
    """Parameters of the shapes that `init` gives, with no compiling."""
    leaves, tree = jax.tree.flatten(eqx.filter_eval_shape(init, *args))
    return tree.unflatten(
        weights(*x.shape, seed=i) if isinstance(x, jax.ShapeDtypeStruct) else x
        for i, x in enumerate(leaves)
    )


# Statistics.


@program(IRIS)
def moments(x):
    z = (x - x.mean(0)) / x.std(0)
    return x.var(0, ddof=1), (z**3).mean(0), (z**4).mean(0)


@program(IRIS)
def correlation(x):
    return jnp.cov(x.T), jnp.corrcoef(x.T)


@program(IRIS)
def quantiles(x):
    return jnp.median(x, axis=0), jnp.percentile(x[:, 0], jnp.array([10.0, 75.0]))


@program(Y)
def histogram(y):
    return jnp.histogram(y, bins=jnp.linspace(-4, 4, 7))[0]


@program(IRIS, SPECIES)
def group_means(x, groups):
    counts = jnp.bincount(groups, length=3)[:, None]
    return jax.ops.segment_sum(x, groups, 3) / counts, jax.ops.segment_max(x, groups, 3)


@program(X, SPECIES)
def welch_t_test(x, groups):
    a, b = (groups == 0)[:, None], (groups != 0)[:, None]
    spread = x.var(0, where=a, ddof=1) / a.sum() + x.var(0, where=b, ddof=1) / b.sum()
    return (x.mean(0, where=a) - x.mean(0, where=b)) / jnp.sqrt(spread)


@program(X)
def spearman(x):
    ranks = jnp.argsort(jnp.argsort(x[:, :2], axis=0), axis=0)
    return 1 - 6 * ((ranks[:, 0] - ranks[:, 1]) ** 2).mean() / (24**2 - 1)


@program(X, Y)
def ridge_regression(x, y):
    return jnp.linalg.solve(x.T @ x / 24 + jnp.eye(4), x.T @ y / 24)


@program(X)
def gaussian_density(x):
    covariance = x.T @ x / 24 + jnp.eye(4)
    density = jax.scipy.stats.multivariate_normal.logpdf(x[:3], jnp.zeros(4), covariance)
    return density, jnp.linalg.slogdet(covariance)[1], jnp.linalg.inv(covariance)


@program(X)
def principal_component(x):
    def step(_, v):
        v = x.T @ (x @ v) / 24
        return v / jnp.linalg.norm(v)

    return lax.fori_loop(0, 6, step, jnp.ones(4))


@program(Y)
def kernel_density(y):
    grid = jnp.linspace(-2, 2, 5)[:, None]
    return jax.scipy.stats.norm.pdf(grid, y, 0.5).mean(1), jax.scipy.stats.norm.cdf(y[:4])


@program(Y)
def interpolation(y):
    return jnp.interp(y[:6], jnp.linspace(-3, 3, 7), jnp.array([0, 1, 4, 2, 2, 5, 3.0]))


@program(X, Y, SPECIES)
def cox_likelihood(x, time, event):
    risk = (x @ weights(4))[jnp.argsort(-time)]
    return jnp.mean((risk - lax.cumlogsumexp(risk)) * (event > 0)[jnp.argsort(-time)])


# Clustering and neighbours.


@program(X)
def k_means(x):
    def step(centres, _):
        nearest = ((x[:, None] - centres) ** 2).sum(-1).argmin(1)
        members = jax.nn.one_hot(nearest, 3)
        return members.T @ x / jnp.maximum(members.sum(0), 1)[:, None], nearest

    return lax.scan(step, x[:3], length=3)


@program(Y)
def gaussian_mixture(y):
    def step(_, state):
        share, mean = state
        belief = jax.nn.softmax(jnp.log(share) - (y[:, None] - mean) ** 2 / 2)
        return belief.mean(0), y @ belief / belief.sum(0)

    return lax.fori_loop(0, 3, step, (jnp.full(2, 0.5), jnp.array([-1.0, 1.0])))


@program(X, SPECIES)
def nearest_neighbours(x, labels):
    distances = jnp.abs(x[:4, None] - x[4:]).sum(-1)
    return jax.nn.one_hot(labels[4:][lax.top_k(-distances, 3)[1]], 3).sum(1).argmax(1)


@program(X)
def sinkhorn(x):
    kernel = jnp.exp(-((x[:4, None] - x[4:8]) ** 2).mean(-1) / 4)

    def step(_, plan):
        plan /= plan.sum(0)
        return plan / plan.sum(1, keepdims=True)

    return lax.fori_loop(0, 3, step, kernel)


# Losses, with their gradients.


@program(X, SPECIES)
def cross_entropy(x, labels):
    def loss(w):
        return optax.softmax_cross_entropy_with_integer_labels(x @ w, labels).mean()

    return jax.value_and_grad(loss)(weights(4, 3))


@program(X, SPECIES)
def binary_cross_entropy(x, labels):
    def by_hand(w):
        p = jnp.clip(1 / (1 + jnp.exp(-x @ w)), 1e-12, 1 - 1e-12)
        return -jnp.where(labels > 0, jnp.log(p), jnp.log(1 - p)).mean()

    def from_logits(w):
        return optax.sigmoid_binary_cross_entropy(x @ w, labels > 0).mean()

    return [jax.value_and_grad(loss)(weights(4)) for loss in (by_hand, from_logits)]


@program(X, Y)
def robust_losses(x, y):
    losses = (optax.huber_loss, optax.log_cosh, lambda a, b: optax.hinge_loss(a, jnp.sign(b)))
    return [jax.value_and_grad(lambda w, f=f: f(x @ w, y).mean())(weights(4)) for f in losses]


@program(X, SPECIES)
def poisson_regression(x, counts):
    def loss(w):
        return -jax.scipy.stats.poisson.logpmf(counts, jnp.exp(x @ w / 2)).mean()

    return jax.value_and_grad(loss)(weights(4))


@program(SEQUENCE)
def contrastive_loss(x):
    def loss(x):
        unit = x / (jnp.linalg.norm(x, axis=1, keepdims=True) + 1e-8)
        return -jnp.diag(jax.nn.log_softmax(unit[:3] @ unit[3:].T / 0.5)).mean()

    return jax.value_and_grad(loss)(x)


@program(SEQUENCE)
def distillation(x):
    def loss(student):
        return optax.kl_divergence(jax.nn.log_softmax(student), jax.nn.softmax(x[3:] / 2)).mean()

    return jax.value_and_grad(loss)(x[:3])


@program(X, SPECIES)
def unit_scaled_gradients(x, labels):
    def loss(w):
        hidden = scaling.gelu(scaling.linear(x, w[0], None))
        return scaling.cross_entropy(scaling.linear_readout(hidden, w[1], None), labels)

    return jax.grad(loss)([weights(8, 4), weights(3, 8)])


# Optimisers.


def _fit(optimiser, x, y, steps=4):
    def step(state, _):
        w, inner = state
        gradient = jax.grad(lambda w: optax.l2_loss(x @ w, y).mean())(w)
        updates, inner = optimiser.update(gradient, inner, w)
        return (optax.apply_updates(w, updates), inner), None

    return lax.scan(step, (jnp.zeros(4), optimiser.init(jnp.zeros(4))), length=steps)[0][0]


@program(X, Y)
def momentum_with_a_schedule(x, y):
    return _fit(optax.sgd(optax.warmup_cosine_decay_schedule(0.01, 0.2, 2, 5), 0.9), x, y)


@program(X, Y)
def adam(x, y):
    return _fit(optax.adam(0.05), x, y)


@program(X, Y)
def clipped_adamw(x, y):
    return _fit(optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.05)), x, y)


@program(X, Y)
def rmsprop(x, y):
    return _fit(optax.rmsprop(0.02), x, y)


@program(X, Y)
def adagrad_and_lion(x, y):
    return _fit(optax.adagrad(0.1), x, y), _fit(optax.lion(0.05), x, y)


@program(X, SPECIES)
def newtons_method(x, labels):
    def loss(w):
        return (jax.nn.softplus(x @ w) - (labels == 1) * (x @ w)).mean() + w @ w / 2

    def step(_, w):
        return w - jax.scipy.linalg.solve(jax.hessian(loss)(w), jax.grad(loss)(w), assume_a="pos")

    return lax.fori_loop(0, 2, step, jnp.zeros(4))


@program(X, Y)
def lasso(x, y):
    def step(state):
        rate, w = state
        w -= rate * x.T @ (x @ w - y) / 24
        return rate * 0.7, jnp.sign(w) * jnp.maximum(jnp.abs(w) - rate / 10, 0)

    return lax.while_loop(lambda state: state[0] > 0.05, step, (0.3, jnp.zeros(4)))[1]


@program(X, Y)
def clipped_gradients_by_sample(x, y):
    gradients = jax.vmap(jax.grad(lambda w, x, y: (x @ w - y) ** 2), (None, 0, 0))(weights(4), x, y)
    return (gradients / jnp.maximum(jnp.linalg.norm(gradients, axis=1), 1)[:, None]).mean(0)


# Attention and other layers.


@program(SEQUENCE)
def causal_attention(x):
    heads = x.reshape(6, 2, 4)
    return jax.nn.dot_product_attention(heads, heads[::-1], heads, is_causal=True)


@program(SEQUENCE, LENGTH)
def attention_gradient_with_a_secret_length(x, length):
    def attend(x):
        scores = jnp.where(jnp.arange(6) < length, x @ x.T / 8, -jnp.inf)
        return (jax.nn.softmax(scores) @ x)[:, 0].sum() + jax.nn.logsumexp(scores, axis=1).mean()

    return jax.value_and_grad(attend)(x)


class Block(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x = nn.Embed(50, 8)(tokens) * 8
        x += nn.SelfAttention(2)(nn.LayerNorm()(x) / 2, mask=nn.make_causal_mask(tokens)) / 4
        return x + nn.Dense(8)(nn.gelu(nn.Dense(16)(nn.RMSNorm()(x))))


@program(TOKENS)
def flax_transformer_block(tokens):
    return Block().apply(_BLOCK, tokens)


_BLOCK = filled(Block().init, jax.random.key(0), TOKENS)


@program(SEQUENCE)
def rotary_positions(x):
    angles = x[:, :4].cumsum(0)
    return x[:, :4] * jnp.cos(angles) - x[:, 4:] * jnp.sin(angles)


@program(SEQUENCE)
def activations(x):
    names = "elu selu celu silu gelu mish leaky_relu relu6 hard_tanh log_sigmoid soft_sign"
    return [jax.vmap(jax.value_and_grad(getattr(jax.nn, f)))(x[0] * 2) for f in names.split()]


@program(SEQUENCE)
def layer_norm_gradient(x):
    return jax.grad(lambda x: (jax.nn.standardize(x) * weights(8)).sum())(x)


@program(SEQUENCE)
def mixture_of_experts(x):
    gates, chosen = lax.top_k(x @ weights(8, 4), 2)
    experts = jnp.asarray(weights(4, 8, 3))[chosen]
    return jnp.einsum("tk,td,tkde->te", jax.nn.softmax(gates), x, experts)


class ConvNet(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.max_pool(nn.relu(nn.Conv(2, (3, 3))(x)), (2, 2), (2, 2))
        x = nn.avg_pool(nn.GroupNorm(1)(nn.Conv(3, (2, 2))(x)), (2, 2), (2, 2))
        return nn.Dense(10)(x.reshape(len(x), -1))


@program(DIGITS, NUMERALS)
def flax_convolutional_gradient(images, labels):
    def loss(params):
        logits = ConvNet().apply(params, images)
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, 10)).mean()

    return jax.grad(loss)(_CONVNET)


_CONVNET = filled(ConvNet().init, jax.random.key(0), DIGITS)

# Recurrent nets and other loops.

_LSTM = filled(lambda: eqx.nn.LSTMCell(8, 4, key=jax.random.key(0)))
_GRU = filled(lambda: eqx.nn.GRUCell(8, 4, key=jax.random.key(0)))


@program(SEQUENCE)
def equinox_lstm(xs):
    return lax.scan(lambda state, x: (_LSTM(x, state), state[0]), (jnp.zeros(4),) * 2, xs)


@program(SEQUENCE)
def equinox_gru_gradient(xs):
    def loss(cell):
        return lax.scan(lambda h, x: (cell(x, h), None), jnp.zeros(4), xs[:4])[0].sum()

    return eqx.filter_grad(loss)(_GRU)


@program(SEQUENCE)
def checkpointed_backward_rnn(xs):
    def loss(w):
        step = jax.checkpoint(lambda h, x: (jnp.tanh(h @ w + x), h))
        return lax.scan(step, jnp.zeros(8), xs, reverse=True)[1].mean()

    return jax.grad(loss)(weights(8, 8))


@program(Y)
def kalman_filter(ys):
    def step(state, y):
        mean, variance = state[0], state[1] + 0.1
        gain = variance / (variance + 0.5)
        return (mean + gain * (y - mean), (1 - gain) * variance), mean

    return lax.scan(step, (0.0, 1.0), ys)


@program(SEQUENCE)
def viterbi(scores):
    def forward(best, score):
        paths = best[:, None] + weights(8, 8)
        return paths.max(0) + score, paths.argmax(0)

    best, pointers = lax.scan(forward, scores[0], scores[1:])
    return lax.scan(lambda at, row: (row[at], at), best.argmax(), pointers, reverse=True)


@program(Y)
def drawdown(returns):
    def step(state, r):
        level, peak = state[0] + r, jnp.maximum(state[1], state[0] + r)
        return (level, peak), lax.cond(level < peak, lambda: peak - level, lambda: 0.0 * level)

    return lax.scan(step, (0.0, -jnp.inf), returns)[1]


@program(IRIS)
def epidemic(x):
    def slope(state):
        infections, recoveries = x[0, 0] / 4 * state[0] * state[1], state[1] / x[0, 1]
        return jnp.array([-infections, infections - recoveries, recoveries])

    def step(_, state):
        return state + slope(state + slope(state) / 4) / 2

    return lax.fori_loop(0, 8, step, jnp.array([0.9, 0.1, 0.0]))
