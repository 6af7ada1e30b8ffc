"""Which of a drug's secret parameters matter most for a hospital's secret patients?

The maker learns the mean elasticities: the percent by which each outcome moves when a parameter
moves by one percent. Of the patients it learns only that and their number, and the hospital learns
nothing of the drug's parameters. The drug and the patients are made up.
"""

import jax
import jax.numpy as jnp
import numpy as np

import triskel as tk
from triskel.jacobian import Search, jacve, secret_products

FIXED = tk.fixed(13, 18)
PARAMETERS = ("clearance", "volume", "absorption")
OUTCOMES = ("time of peak", "peak", "trough")

maker, hospital, helper = map(tk.host_placement, ["maker", "hospital", "helper"])
joint = tk.replicated_placement("joint", players=[maker, hospital, helper])


def outcomes(clearance, volume, absorption, size, kidneys):
    """One oral dose of 100 mg in a one-compartment model. Times are in hours."""
    litres = volume * size
    elimination = clearance * kidneys * size**0.75 / litres
    gap = absorption - elimination
    height = 100 * absorption / (litres * gap)

    def level(time):
        return height * (jnp.exp(-elimination * time) - jnp.exp(-absorption * time))

    peak_time = jnp.log(absorption / elimination) / gap
    return peak_time, level(peak_time), level(12.0)


SLOPES = {
    "jax.jacfwd": jax.jacfwd(outcomes, (0, 1, 2)),
    "jax.jacrev": jax.jacrev(outcomes, (0, 1, 2)),
    "searched": jacve(outcomes, Search(cost=secret_products), (0, 1, 2)),
}


def elasticities(drug, patients, method="searched"):
    def one(patient):
        slopes = jnp.array(SLOPES[method](*drug, *patient))
        return slopes * drug / jnp.array(outcomes(*drug, *patient))[:, None]

    return jax.vmap(one)(patients).mean(axis=0)


def private(method):
    @tk.computation
    def analysis(
        drug: tk.Argument(maker, dtype=FIXED), patients: tk.Argument(hospital, dtype=FIXED)
    ):
        with joint:
            table = tk.from_jax(elasticities)(drug, patients, method)
        with maker:
            return tk.cast(table, tk.float64)

    return analysis


def made_up(count):
    """Each patient's weight and kidney function are relative to a typical adult's."""
    patients = np.random.default_rng(0).lognormal(0, 0.2, (count, 2))
    return {"drug": np.array([4.0, 35.0, 1.2]), "patients": patients}


if __name__ == "__main__":
    runtime = tk.LocalRuntime()
    for method in SLOPES:
        result = runtime.evaluate_computation(private(method), made_up(500))
        print(f"{method:>12}: {result.report.bytes_sent / 1e6:.2f} MB")
    print(" " * 12, *(f"{name:>11}" for name in PARAMETERS))
    for name, row in zip(OUTCOMES, result["output_0"], strict=True):
        print(f"{name:>12}", *(f"{value:11.3f}" for value in row))
