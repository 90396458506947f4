from collections import Counter

import pytest
from cgla.sim._mutation import MUTATED_LANE, Campaign
from cgla.sim._native.design import design_file
from cgla.sim.verification._equivalence import is_equivalent
from cgla.sim.verification._mutants import mutate
from cgla.tools._simulation import whisper_trace

COUNT = 200


@pytest.mark.slow
@pytest.mark.timeout(7200)
def test_the_checks_catch_95_percent_of_random_mutants():
    mutants = mutate(design_file(MUTATED_LANE).read_text(), COUNT, seed=1)
    campaign = Campaign(mutants, whisper_trace())
    assert len(mutants.commands) == COUNT
    assert campaign.catcher(0) == ""

    verdicts = {}
    for mutant, command in mutants.commands.items():
        verdict = campaign.catcher(mutant)
        verdicts[mutant] = verdict or ("equivalent" if is_equivalent(mutants, mutant) else "missed")
        if not verdict:
            print(verdicts[mutant], command.partition(" -src")[0])
    totals = Counter(verdicts.values())
    print(dict(totals))

    caught = [mutant for mutant, verdict in verdicts.items() if verdict == "random programs"]
    assert not any(is_equivalent(mutants, mutant) for mutant in caught[:3])
    assert totals["missed"] <= 0.05 * (COUNT - totals["equivalent"])
