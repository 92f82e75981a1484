from concurrent.futures import ThreadPoolExecutor

import pytest

from rewardsmith.data.metrics import Result
from rewardsmith.designer.protocol import Brief
from rewardsmith.designer.tuner import TunerDesigner, suggest_constants

SOURCE = "GAIN = 2.0\nCOST = 0.1\ndef reward(s):\n    return {'gain': GAIN * s.x, 'cost': -COST * s.step}\n"


@pytest.mark.parametrize("earlier", [0, 6])
def test_each_slot_gets_its_own_variant_in_whatever_order_they_are_asked_for(earlier):
    tried = [(code, Result(8, at / 8)) for at, code in enumerate(suggest_constants(SOURCE, [], earlier, seed=1))]
    tuner = TunerDesigner(SOURCE, lambda: tried, seed=0)
    briefs = [Brief(f"r2c{slot + 1}", 2, slot, "sample") for slot in range(4)]
    with ThreadPoolExecutor(4) as threads:
        backwards = [draft.code for draft in threads.map(tuner.propose, reversed(briefs))]
    assert backwards[::-1] == [SOURCE, *suggest_constants(SOURCE, tried, 3, seed=0)]
    assert len(set(backwards)) == 4
