"""highway-env's `highway-fast-v0`, observed lane by lane and without its costliest searches."""

from typing import Any

import gymnasium as gym
import numpy as np

try:
    from highway_env.envs import highway_env  # type: ignore[import-untyped,import-not-found,unused-ignore]
    from highway_env.road import road  # type: ignore[import-untyped,import-not-found,unused-ignore]
except ImportError as error:
    raise ImportError("This task needs highway-env. Install it with: pip install highway-env") from error

LANE_WIDTH, CAR_LENGTH, SIGHT = 4.0, 5.0, 100.0
# highway-env's action for each of ours. Its 0 is "lane left", and doing nothing must be 0.
ACTIONS = (1, 0, 2, 3, 4)


class StraightRoad(road.Road):
    """Finds the same neighbours as `Road`, several times as fast, since every lane runs along x."""

    def neighbour_vehicles(self, vehicle: Any, lane_index: Any = None) -> tuple[Any, Any]:
        centre, here = LANE_WIDTH * (lane_index or vehicle.lane_index)[2], vehicle.position[0]
        front, rear, front_x, rear_x = None, None, np.inf, -np.inf
        for other in self.vehicles:
            x, y = other.position.tolist()
            if other is not vehicle and abs(y - centre) <= LANE_WIDTH / 2 + 1:
                if here <= x <= front_x:
                    front, front_x = other, x
                elif rear_x < x < here:
                    rear, rear_x = other, x
        return front, rear


class StraightNetwork(road.RoadNetwork):
    def get_closest_lane_index(self, position: np.ndarray, heading: float | None = None) -> tuple[str, str, int]:
        return "0", "1", min(max(round(position[1] / LANE_WIDTH), 0), len(self.graph["0"]["1"]) - 1)


class Highway(highway_env.HighwayEnvFast):
    def _create_road(self) -> None:
        super()._create_road()
        network = StraightNetwork()
        network.graph = self.road.network.graph
        self.road: Any = StraightRoad(network=network, np_random=self.np_random)


class Traffic(gym.Env):
    """One decision a second among `cars` other cars, which start ahead, `density` times as close as by default."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    dt = 1.0

    def __init__(self, density: float, cars: int, lanes: int = 4, render_mode: str | None = None) -> None:
        config = {
            "vehicles_density": density,
            "vehicles_count": cars,
            "lanes_count": lanes,
            "duration": 20,
            # The default observation goes through pandas, and costs more than the traffic.
            "observation": {"type": "AttributesObservation", "attributes": []},
        }
        self.highway: Any = Highway(config, render_mode)
        self.lanes, self.render_mode = lanes, render_mode
        self.action_space = gym.spaces.Discrete(len(ACTIONS))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (19,), np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.highway.reset(seed=seed)
        self._start = self.highway.vehicle.position[0]
        return self._look()

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        _, reward, terminated, truncated, _ = self.highway.step(ACTIONS[int(action)])
        obs, info = self._look()
        return obs, float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self.highway.render()

    def close(self) -> None:
        self.highway.close()

    def _look(self) -> tuple[np.ndarray, dict[str, Any]]:
        ego = self.highway.vehicle
        lane, velocity = ego.lane_index[2], ego.velocity
        others = {
            number: np.concatenate([car.position - ego.position, car.velocity - velocity])
            for number, car in enumerate(self.highway.road.vehicles)
            if car is not ego and abs(car.position[0] - ego.position[0]) <= SIGHT
        }
        beside = np.arange(lane - 1, lane + 2)
        exists = (beside >= 0) & (beside < self.lanes)
        gap, closing = np.tile(SIGHT * exists, (2, 1)), np.zeros((2, 3))
        for at in np.flatnonzero(exists):
            for side, car in enumerate(self.highway.road.neighbour_vehicles(ego, ("0", "1", beside[at]))):
                if car is not None and (apart := abs(car.position[0] - ego.position[0])) <= SIGHT:
                    gap[side, at] = max(apart - CAR_LENGTH, 0.0)
                    closing[side, at] = (velocity[0] - car.velocity[0]) * (-1 if side else 1)
        info = {
            "distance": ego.position[0] - self._start,
            "speed": velocity[0],
            "target_speed": float(ego.target_speed),
            "lane": lane,
            "lane_offset": ego.position[1] - LANE_WIDTH * lane,
            "crashed": bool(ego.crashed),
            "gap_ahead": gap[0],
            "gap_behind": gap[1],
            "closing_ahead": closing[0],
            "cars": dict(sorted(others.items(), key=lambda item: abs(item[1][0]))),
        }
        own = [info[name] for name in ("speed", "target_speed", "lane", "lane_offset")]
        # Square roots spread out the short gaps, where the decisions are.
        return np.concatenate([own, exists, np.sqrt(gap).ravel(), closing.ravel()], dtype=np.float32), info
