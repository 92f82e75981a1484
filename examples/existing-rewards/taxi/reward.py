import numpy as np

STEP_REWARD = -0.7
PROGRESS = 1.0
DELIVERY_REWARD = 3.0
ILLEGAL_REWARD = -1.5
PICKUP = 4
DROPOFF = 5

# Fewest moves between stops, in the order Red, Green, Yellow, Blue.
STOP_DISTANCE = np.array([
    [0, 8, 4, 7],
    [8, 0, 8, 5],
    [4, 8, 0, 7],
    [7, 5, 7, 0],
])


def steps_left(x):
    # Fewest actions to finish, counting the pickup and the drop-off.
    stop = np.asarray(x.target_stop, dtype=int)
    destination = np.asarray(x.destination, dtype=int)
    after_target = np.where(x.in_taxi, 1.0, 2.0 + STOP_DISTANCE[stop, destination])
    return np.where(x.delivered, 0.0, x.target_distance + after_target)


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
        "progress": PROGRESS * (steps_left(prev) - steps_left(s)),
        "delivery": np.where(delivery, DELIVERY_REWARD, 0.0),
        "illegal_pickup": np.where(illegal_pickup, ILLEGAL_REWARD, 0.0),
        "illegal_dropoff": np.where(illegal_dropoff, ILLEGAL_REWARD, 0.0),
    }
