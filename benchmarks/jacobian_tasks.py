"""The scalar functions on which elimination orders are compared in the literature.

The counts depend on how a function is written, so these follow the published programs operation by
operation. They share no repeated term that those do not, and they keep their oddities.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.special import erf


def roe_flux_1d(rho_l, m_l, e_l, rho_r, m_r, e_r):
    """Roe's flux between two cells of a gas, from their density, momentum and energy."""
    gamma = 0.5

    def side(rho, m, e):
        velocity = m / rho
        pressure = (gamma - 1) * (e - 0.5 * m**2 / rho)
        return velocity, pressure, (e + pressure) / rho

    def flux(rho, m, e, pressure):
        velocity = m / rho
        return m, pressure + m * velocity, velocity * (pressure + e)

    d_rho = rho_r - rho_l
    r = jnp.sqrt(rho_l * rho_r)
    w = jnp.sqrt(rho_l) + jnp.sqrt(rho_r)
    v_l, p_l, h_l = side(rho_l, m_l, e_l)
    v_r, p_r, h_r = side(rho_r, m_r, e_r)
    d_p, d_v = p_r - p_l, v_r - v_l
    u = (jnp.sqrt(rho_l) * v_l + jnp.sqrt(rho_r) * v_r) / w
    h = (jnp.sqrt(rho_l) * h_l + jnp.sqrt(rho_r) * h_r) / w

    q = u**2
    a2 = (gamma - 1) * (h - 0.5 * q)
    a = jnp.sqrt(a2)
    n = a * r
    k0 = (d_rho - d_p / a2) * jnp.abs(u)
    k1 = (d_v + d_p / n) * jnp.abs(u + a)
    k2 = (d_v - d_p / n) * jnp.abs(u)  # The textbook has |u - a|.

    left, right = flux(rho_l, m_l, e_l, p_l), flux(rho_r, m_r, e_r, p_r)
    totals = [f_l + f_r for f_l, f_r in zip(left, right, strict=True)]
    c = 0.5 * r / a
    dissipation = (
        k0 + c * k1 - c * k2,
        k0 * u + c * k1 * (u + a) - c * k2 * (u - a),
        k0 * 0.5 * q + c * k1 * (h + u * a) - c * k2 * (h - u * a),
    )
    return tuple(0.5 * (f - d) for f, d in zip(totals, dissipation, strict=True))


def robot_arm(t1, t2, t3, t4, t5, t6):
    """The position and the angles of a six-jointed arm's tip, from the joints' angles."""
    c1, c2, c4, c5, c6 = map(jnp.cos, (t1, t2, t4, t5, t6))
    c23 = jnp.cos(t2) * jnp.cos(t3) - jnp.sin(t2) * jnp.sin(t3)
    s1, s2, s4, s5, s6 = map(jnp.sin, (t1, t2, t4, t5, t6))
    s23 = jnp.cos(t2) * jnp.sin(t3) + jnp.sin(t2) * jnp.cos(t3)

    def x():
        return s5 * (c1 * c23 * c4 + s1 * s4) + c1 * s23 * c5

    def z():
        return s23 * c4 * s5 - c23 * c5

    def w():
        return c23 * s5 + s23 * c4 * c5

    def reach():
        return 175 + 890 * c2 + 50 * c23 + 1035 * s23

    ax, ay, az = x(), s5 * (s1 * c23 * c4 - c1 * s4) + s1 * s23 * c5, z()
    nz = c6 * w() - s23 * s4 * s6
    oz = -s6 * w() - s23 * s4 * c6
    angles = jnp.arctan2(ay, ax), jnp.arctan2(jnp.sqrt(1 - az**2), az), jnp.arctan2(oz, -nz)
    return (
        185 * x() + c1 * reach(),
        185 * (s5 * (s1 * c23 * c4 + c1 * s4) + s1 * s23 * c5) + s1 * reach(),
        890 * s2 + 575 + 50 * s23 - 1035 * c23 + 185 * z(),
        *angles,
    )


def heart_dipole(a, b, c, d, t, u, v, w):
    """The residuals of the human heart dipole problem."""
    p, q = t**2 - v**2, u**2 - w**2
    t3, v3 = t * (t**2 - 3 * v**2), v * (v**2 - 3 * t**2)
    u3, w3 = u * (u**2 - 3 * w**2), w * (w**2 - 3 * u**2)
    return (
        a + b - 1,
        c + d - 1,
        t * a + u * b - v * c - w * d - 1,
        v * a + w * b + t * c + u * d - 1,
        a * p - 2 * c * t * v + b * q - 2 * d * u * w - 1,
        c * p - 2 * a * t * v + d * q - 2 * b * u * w - 1,
        a * t3 + c * v3 + b * u3 + d * w3 - 1,
        c * t3 - a * v3 + d * u3 - b * w3 - 1,
    )


def propane(x1, x2, x3, x4, x5, x6, x7, x8, x9, x10, x11):
    """The residuals of the chemical equilibrium of propane burning in air."""
    s = jnp.sqrt(40 / x11)
    return (
        x1 + x4 - 3,
        2 * x1 + x2 + x4 + x7 + x8 + x9 + 2 * x10 - 10,
        2 * x2 + 2 * x5 + x6 + x7 - 8,
        2 * x3 + x9 - 40,
        x2 * x4 - x1 * x5,
        jnp.sqrt(x2 * x4) - jnp.sqrt(x1) * s * x6,
        jnp.sqrt(x1 * x2) - jnp.sqrt(x4) * x7 * s,
        x1 - x4 * x8 * 40 / x11,
        x1 * jnp.sqrt(x3) - x4 * x9 * s,
        x1**2 - x4**2 * x10 * 40 / x11,
        x11 - x1 - x2 - x3 - x4 - x5 - x6 - x7 - x8 - x9 - x10,
    )


def black_scholes(spot, strike, rate, sigma, time):
    """The price of a European call option."""

    def phi(z):
        return (1 + erf(z / math.sqrt(2))) / 2

    forward = jnp.exp(rate * time) * spot
    d1 = (jnp.log(forward / strike) + sigma**2 / 2 * time) / (sigma * jnp.sqrt(time))
    d2 = d1 - sigma * jnp.sqrt(time)
    return jnp.exp(-rate * time) * (forward * phi(d1) - strike * phi(d2))


def lorenz_step(state, h=0.01):
    """One Runge-Kutta step of the Lorenz system, on a vector."""

    def slope(u):
        x, y, z = u[0], u[1], u[2]
        return jnp.array([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    k1 = slope(state)
    k2 = slope(state + h / 2 * k1)
    k3 = slope(state + h / 2 * k2)
    return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(state + h * k3))


class Task(NamedTuple):
    """A function, and a point well inside its domain."""

    fun: Callable
    point: tuple[float, ...]

    @property
    def argnums(self):
        return tuple(range(len(self.point)))


TASKS = {
    "RoeFlux_1d": Task(roe_flux_1d, (0.01, 0.02, 0.02, 0.01, 0.03, 0.03)),
    "RobotArm_6DOF": Task(robot_arm, (0.3, 0.5, 0.7, 0.9, 1.1, 1.3)),
    "HumanHeartDipole": Task(heart_dipole, (0.3, -0.4, 0.5, 0.6, -0.7, 0.8, 0.9, 1.1)),
    "PropaneCombustion": Task(propane, (0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.2, 1.3, 1.4, 1.5, 9.0)),
    "BlackScholes": Task(black_scholes, (1.1, 1.0, 0.05, 0.2, 1.5)),
}
