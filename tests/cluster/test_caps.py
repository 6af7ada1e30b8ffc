"""An operator's caps on a run's memory and time, on real workers."""

import numpy as np
import pytest
from three_parties import on_shares

import triskel as tk
from triskel.errors import PeerError, RefusedError


def test_a_worker_keeps_to_its_caps_and_serves_the_next_run(deploy):
    site = deploy(memory_mib=20, minutes=0.04).start()

    def run(function, *values):
        program, arguments = on_shares(function, *values)
        site.approve(program, arguments)
        return site.client().evaluate_computation(program, arguments)["output_0"]

    with pytest.raises(RefusedError, match=r"MB of memory on .* allows 21\.0 MB.*`memory_mib`"):
        run(lambda x: x[:, None] * x, np.ones(1000))
    with pytest.raises(PeerError, match=r"limit of 0\.04 minutes.*`minutes`"):
        run(lambda x: tk.loop(10**8, lambda _, y: tk.relu(y), x), np.ones(3))
    np.testing.assert_allclose(run(lambda x: x * x, np.full(3, 2.0)), 4, atol=1e-4)
