"""The seeded fault test. `make soak` gives it a length and a new seed."""

import os

import pytest

from faults.bystanders import SUBSCRIBER_SETTINGS
from faults.run import SERVER_SETTINGS, Run

LONG = pytest.param(float(os.environ.get("SOAK_SECONDS", 60)), marks=pytest.mark.slow, id="long")


@pytest.mark.parametrize("seconds", [pytest.param(3, id="short"), LONG])
def test_nothing_is_lost_or_changed_under_faults(new_cluster, seconds):
    seed = int(os.environ.get("SOAK_SEED", seconds))
    source, subscriber = new_cluster(SERVER_SETTINGS), new_cluster(SUBSCRIBER_SETTINGS)
    run = Run(source, subscriber, seed, pause=float(os.environ.get("SOAK_PAUSE", 0.02)))
    try:
        run.go(seconds)
    finally:
        print(run)
