from collections import Counter

import numpy as np
import pytest

from flowsim.archive.compare import FALSE_ALARM
from flowsim.outputs.two_samples import chance_of_difference


def counts(bits):
    return Counter("".join(map(str, row)) for row in bits.astype(int))


def draw(rng, probabilities, shots):
    width = (len(probabilities) - 1).bit_length()
    drawn = rng.multinomial(shots, probabilities)
    return {f"{outcome:0{width}b}": int(count) for outcome, count in enumerate(drawn) if count}


@pytest.mark.parametrize(("outcomes", "shots"), [(2, 10), (4, 1000), (256, 100), (256, 20_000)])
def test_samples_of_one_distribution_raise_no_more_alarms_than_the_p_value_says(outcomes, shots):
    rng = np.random.default_rng(outcomes + shots)
    truth = rng.dirichlet(np.full(outcomes, 0.5))
    chances = [chance_of_difference(draw(rng, truth, shots), draw(rng, truth, shots)) for _ in range(200)]
    # At most 10 are expected below 0.05, with a standard deviation of 3.
    assert sum(chance < 0.05 for chance in chances) <= 19
    assert min(chances) > 1e-4


def test_a_shift_of_two_percent_shows_in_100_000_shots():
    rng = np.random.default_rng(0)
    assert chance_of_difference(draw(rng, [0.5, 0.5], 10**5), draw(rng, [0.52, 0.48], 10**5)) < FALSE_ALARM


def test_two_random_circuits_distributions_are_told_apart_though_their_marginals_agree():
    rng = np.random.default_rng(1)
    first, second = (draw(rng, rng.dirichlet(np.ones(4096)), 10_000) for _ in range(2))
    assert chance_of_difference(first, second) < FALSE_ALARM


def test_wide_samples_in_which_no_outcome_comes_twice():
    rng = np.random.default_rng(2)
    fair, also_fair, biased, copied = (rng.random((1000, 100)) < 0.5 for _ in range(4))
    biased[:, 70] = rng.random(1000) < 0.75
    copied[:, 41] = copied[:, 40]
    assert chance_of_difference(counts(fair), counts(also_fair)) > 1e-3
    assert chance_of_difference(counts(fair), counts(biased)) < FALSE_ALARM
    assert chance_of_difference(counts(fair), counts(copied)) < FALSE_ALARM
