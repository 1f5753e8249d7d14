"""Our calls are safe anywhere in a user's transaction.

TRANSACTION_SEEDS=200 runs that many seeds, and TRANSACTION_SEEDS=150-200 those from 150 on.
"""

import os

import pytest

from harm.transactions import Generator
from harm.twins import Twins

TRANSACTIONS = 50


def seeds():
    if given := os.environ.get("TRANSACTION_SEEDS"):
        return range(*map(int, given.split("-")))
    return [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 8))]


@pytest.mark.parametrize("seed", seeds())
def test_a_users_transactions_end_as_they_would_without_our_calls(new_cluster, seed):
    twins = Twins(new_cluster(), Generator(seed))
    try:
        for _ in range(TRANSACTIONS):
            twins.run_transaction()
        twins.check_the_end()
    finally:
        print(*twins.script, dict(twins.counts), sep="\n")
    assert twins.counts["events"] and twins.counts["entries"]
