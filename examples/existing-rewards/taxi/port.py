import numpy as np

STEP_REWARD = -1.0
DELIVERY_REWARD = 20.0
ILLEGAL_REWARD = -10.0
PICKUP = 4
DROPOFF = 5


def reward(s, prev, mem):
    aboard = np.asarray(prev.in_taxi, dtype=bool)
    at_stop = np.asarray(prev.at_stop, dtype=bool)
    # The target is the destination if the passenger is aboard, otherwise their stop.
    at_target = (prev.taxi_row == prev.target_row) & (prev.taxi_col == prev.target_col)

    pickup = s.action == PICKUP
    dropoff = s.action == DROPOFF

    delivery = dropoff & aboard & at_target
    illegal_pickup = pickup & (aboard | ~at_target)
    illegal_dropoff = dropoff & ~(aboard & at_stop)
    ordinary = ~(delivery | illegal_pickup | illegal_dropoff)

    return {
        "step": np.where(ordinary, STEP_REWARD, 0.0),
        "delivery": np.where(delivery, DELIVERY_REWARD, 0.0),
        "illegal_pickup": np.where(illegal_pickup, ILLEGAL_REWARD, 0.0),
        "illegal_dropoff": np.where(illegal_dropoff, ILLEGAL_REWARD, 0.0),
    }
