"""A task and its settings, as plain data. `taskfile` validates them on the way in."""

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal

from ..files import short_hash

SUITES = ("isaaclab", "mjlab", "maniskill", "isaacgym")
# The simulators that make only whole batches, and with Warp those that may keep their arrays on a GPU.
BATCHES = ("vector", *SUITES)
GPU_SIMULATORS = ("warp", *BATCHES)
# From `MANY_ENVS` on, PPO takes the settings of GPU training (Rudin et al., 2021): short rollouts, and a budget that
# counts in them. On a GPU it has `GPU_ENVS`, or as many as a set budget gives the fewest rollouts.
MANY_ENVS, GPU_ENVS, SHORT_ROLLOUT = 256, 4096, 24
FEWEST_ROLLOUTS, USUAL_ROLLOUTS, MOST_ROLLOUTS = 150, 300, 1500
# Under `steps = "auto"`: the cap if none is set, and what a training is taken to need where a number is wanted.
MAX_STEPS, USUAL_STEPS = 1_000_000, 200_000
# Unless `confirm_seeds` is set, confirmation takes the first of these counts, and the next while its seeds disagree.
CONFIRM_SEEDS = (5, 8, 10)
# The values of `parts.reward_model` whose labeller is shown frames.
SEES_FRAMES = ("preferences", "frames")


class Range:
    """The bounds (`gt`, `ge`, `le`) of a number. pydantic reads them by the hook, so this module need not import it."""

    def __init__(self, **bounds: int) -> None:
        # Counts end up in int64 arrays.
        self.bounds = {"gt": -(2**63), "lt": 2**63, **bounds}

    def __get_pydantic_core_schema__(self, source: type, handler: Callable[[type], Any]) -> dict[str, Any]:
        check = {"type": "no-info", "function": self._refuse_bool}
        return {"type": "function-before", "function": check, "schema": handler(source) | self.bounds}

    @staticmethod
    def _refuse_bool(value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("should be a number")
        return value


PositiveInt = Annotated[int, Range(gt=0)]
NonNegativeInt = Annotated[int, Range(ge=0)]
PositiveFloat = Annotated[float, Range(gt=0)]
NonNegativeFloat = Annotated[float, Range(ge=0)]
FiniteFloat = Annotated[float, Range()]
Fraction = Annotated[float, Range(gt=0, le=1)]


class CountOrAuto:
    """As `Range`, for a count or the word `auto`. A plain union would give two errors for one value."""

    def __get_pydantic_core_schema__(self, source: type, handler: Any) -> dict[str, Any]:
        check = {"type": "no-info", "function": self._read}
        return {"type": "function-wrap", "function": check, "schema": handler.generate_schema(PositiveInt)}

    @staticmethod
    def _read(value: Any, as_count: Callable[[Any], int]) -> int | str:
        if isinstance(value, str) and value.strip().lower() == "auto":
            return "auto"
        if isinstance(value, str) and re.search("[A-Za-z]", value):
            raise ValueError('should be a whole number or "auto"')
        return as_count(value)


@dataclass(frozen=True)
class FieldSpec:
    """A field that the user names. `source` is the task file's `from`. A `drafted` one runs behind the allow-list."""

    expr: str | None = None
    source: str | None = field(default=None, metadata={"alias": "from"})
    about: str = ""
    unit: str = ""
    labels: list[str] = field(default_factory=list)
    hidden: bool = False
    initial: Any = None
    max_items: PositiveInt | None = None
    truncate: bool = False
    drafted: bool = False


@dataclass(frozen=True)
class Measure:
    """What the user wants from an episode. `drafted` ones came from a model, and run behind the allow-list."""

    success: str | None = None
    fail: str | None = None
    score: str | None = None
    success_when: Literal["any", "end", "always"] = "any"
    hold: PositiveInt = 1
    score_by: Literal["sum", "mean", "last", "max", "min"] = "sum"
    hidden: bool = False
    drafted: bool = False

    @property
    def defined(self) -> bool:
        return bool(self.success or self.score)


@dataclass(frozen=True)
class Rule:
    """`value` is an expression over `s` and `prev`, folded over an episode `by` and averaged over episodes.

    With a bound it is a requirement. With `better` it is a measure. A `drafted` one runs behind the allow-list.
    """

    value: str
    by: Literal["mean", "sum", "last", "max", "min"] = "mean"
    at_most: FiniteFloat | None = None
    at_least: FiniteFloat | None = None
    better: Literal["lower", "higher"] | None = None
    drafted: bool = False

    @property
    def source(self) -> str:
        """The value as a reward of one term, which is how a rule from a remark is checked and run."""
        return f"def reward(s, prev):\n    return ({self.value}\n)"

    @property
    def key(self) -> str:
        """Rules that differ only in what they ask of the value share it."""
        return "rule-" + short_hash(ascii([self.value, self.by]), 10)

    @property
    def is_bounded(self) -> bool:
        return (self.at_least, self.at_most) != (None, None)

    @property
    def aim(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        asked = [f"must be {words} {end:g}" for words, end in bounds if end is not None]
        return " and ".join([*asked, *([f"is better {self.better}"] if self.better else [])])

    def shortfall(self, value: float | None) -> float:
        """How far `value` is outside the bounds, as a share of the bound. An unknown value is the farthest."""
        if value is None:
            return 1e9
        bounds = ((self.at_most, 1.0), (self.at_least, -1.0))
        return sum(max(side * (value - end), 0.0) / (abs(end) or 1.0) for end, side in bounds if end is not None)

    def __str__(self) -> str:
        return f"the {self.by} of `{' '.join(self.value.split())}` over an episode {self.aim}"


@dataclass(frozen=True)
class EpisodeRules:
    """Changes to when episodes end. Each of `end_on` is `success`, `fail` or an expression.

    `time_limit` is the step at which the env runs out of time, for one that reports this as `terminated`.
    """

    end_on: list[str] = field(default_factory=list)
    ignore_termination: bool = False
    time_limit: PositiveInt | None = None


@dataclass(frozen=True)
class TrainSettings:
    """How one policy is trained. A setting left at None follows from the task."""

    steps: Annotated[int | Literal["auto"], CountOrAuto()] = "auto"
    max_steps: PositiveInt | None = None
    algo: str = "auto"
    device: str = "cpu"
    sim: str = "auto"
    observe: list[str] = field(default_factory=list)
    envs: PositiveInt | None = None
    rollout: PositiveInt | None = None
    minibatch: PositiveInt | None = None
    epochs: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    gamma: Fraction = 0.99
    entropy: NonNegativeFloat | None = None
    log_std: FiniteFloat | None = None
    net: list[PositiveInt] | None = None
    action_repeat: PositiveInt | None = None
    episode_steps: PositiveInt | None = None
    eval_episodes: PositiveInt | None = None
    sample_actions: bool = False
    trainer: str = "auto"
    kwargs: dict[str, Any] = field(default_factory=dict)
    guided: bool = False
    shared_replay: bool = False

    @property
    def many_envs(self) -> int:
        """The envs of each policy where our PPO has many, and else 0."""
        if self.algo not in ("auto", "ppo") or self.trainer not in ("auto", "population") or self.guided:
            return 0
        envs = self.envs or 0
        if not envs and self.device != "cpu" and self.sim in GPU_SIMULATORS:
            steps = self.max_steps if self.steps == "auto" else self.steps
            fitting = steps // (SHORT_ROLLOUT * FEWEST_ROLLOUTS) if steps else GPU_ENVS
            envs = min(1 << fitting.bit_length() >> 1, GPU_ENVS)
        return envs if envs >= MANY_ENVS else 0

    @property
    def budget(self) -> int:
        """The most steps that a training takes."""
        return (self.max_steps or self._steps_in(MOST_ROLLOUTS) or MAX_STEPS) if self.steps == "auto" else self.steps

    @property
    def usual_steps(self) -> int:
        return min(self.budget, self._steps_in(USUAL_ROLLOUTS) or USUAL_STEPS) if self.steps == "auto" else self.steps

    def _steps_in(self, rollouts: int) -> int:
        return rollouts * SHORT_ROLLOUT * self.many_envs if self.sim in GPU_SIMULATORS else 0

    def as_number(self) -> "TrainSettings":
        """For a trainer that cannot be stopped."""
        return replace(self, steps=self.max_steps or USUAL_STEPS, max_steps=None) if self.steps == "auto" else self


@dataclass(frozen=True)
class SearchSettings:
    """How rewards are searched for."""

    rounds: PositiveInt = 3
    candidates: PositiveInt = 4
    model: str | None = None
    seed: NonNegativeInt = 0
    workers: PositiveInt | None = None
    max_usd: NonNegativeFloat | None = None
    stop_at: FiniteFloat | None = None
    repairs: NonNegativeInt = 2
    cuts: list[PositiveFloat] | None = None
    keep: Fraction = 0.5
    confirm_seeds: PositiveInt | None = None
    prompts: str | None = None
    read_failures: bool = False
    method: str = "default"
    tune: NonNegativeInt = 0
    tune_share: Fraction = 0.25
    clips: NonNegativeInt = 3
    retrials: NonNegativeInt | None = None
    confirm_with: str | None = None
    source: bool = False
    guide_attempts: NonNegativeInt = 3
    minutes: PositiveFloat | None = None

    @property
    def seed_counts(self) -> tuple[int, ...]:
        """The numbers of seeds at which confirmation may end."""
        return (self.confirm_seeds,) if self.confirm_seeds else CONFIRM_SEEDS

    @property
    def rungs(self) -> list[float]:
        """The shares of the budget at which a race is cut, and then 1. A large field is cut sooner and more often."""
        usual = [0.25] if self.candidates <= 4 else [0.125, 0.25, 0.5]
        return [*(usual if self.cuts is None else self.cuts), 1.0]


Section = Literal["result", "diagnoses", "warnings", "changes", "curves", "terms", "extremes", "episodes"]
_USUAL_FEEDBACK: list[Section] = ["result", "diagnoses", "warnings", "changes", "curves", "terms", "episodes"]


@dataclass(frozen=True)
class Parts:
    """The choices that make up a method, besides its screen and its schedule. A recipe sets them."""

    proposer: Literal["model", "two-step", "tuner", "ranking", "sparse", "none"] = "model"
    signals: list[str] = field(default_factory=list)
    prompts: Literal["guided", "plain", "class", "dense-sparse", "progress", "relations", "library"] = "guided"
    examples: NonNegativeInt = 0
    parents: Literal["elite", "round-best", "best-and-worst", "islands", "none"] = "elite"
    islands: PositiveInt = 4
    history: Literal["ledger", "exchange", "dialogue", "winners", "none"] = "ledger"
    feedback: list[Section] = field(default_factory=_USUAL_FEEDBACK.copy)
    curve_values: PositiveInt = 8
    show_measures: bool = True
    combiner: Literal["sum", "clip", "sign", "counts", "hierarchy", "gate", "product", "potential"] = "sum"
    selection: Literal["measures", "best-and-worst", "pairs"] = "measures"
    checkpoint: Literal["measures", "own-return", "last"] = "measures"
    reward_model: Literal[
        "none", "redistribution", "alignment", "relatedness", "events", "verdicts", "preferences", "frames"
    ] = "none"
    imitation: Literal["none", "transport", "stages", "likelihood"] = "none"
    novelty: Literal["none", "rnd", "re3", "e3b"] = "none"
    reward_model_weight: NonNegativeFloat = 1.0
    imitation_weight: NonNegativeFloat = 1.0
    novelty_weight: NonNegativeFloat = 0.005
    features: list[str] = field(default_factory=list)
    demonstrations: PositiveInt = 1
    labeller: Literal["model", "image-text", "measures"] = "model"
    labels: PositiveInt = 50
    label_rounds: PositiveInt = 8
    wanted: str = ""
    unwanted: str = ""
    image_text_model: str = "google/siglip-base-patch16-224"

    @property
    def learns(self) -> bool:
        return {self.reward_model, self.imitation, self.novelty} != {"none"}

    @property
    def takes_demonstrations(self) -> bool:
        return self.imitation != "none" or self.reward_model == "relatedness"

    @property
    def needs_labels(self) -> bool:
        return self.reward_model in ("events", "verdicts", *SEES_FRAMES)

    @property
    def labelled_by_a_model(self) -> bool:
        return self.needs_labels and self.labeller == "model"

    @property
    def label_pauses(self) -> list[float]:
        """The shares of the budget at which labels are asked for. Early ones change more, so they come closer."""
        return [(at / (self.label_rounds + 1)) ** 2 for at in range(1, self.label_rounds + 1)] * self.needs_labels


@dataclass(frozen=True)
class CriticSettings:
    """How rewards are judged before training."""

    explore_steps: NonNegativeInt | None = None
    exploit_steps: NonNegativeInt | None = None
    screen: Literal["alignment", "preference", "off"] = "alignment"
    reviews: NonNegativeInt = 0


@dataclass(frozen=True)
class LlmSettings:
    """How a language model is called. Prices are US dollars for a million tokens."""

    max_output_tokens: PositiveInt | None = None
    effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    extra: dict[str, Any] = field(default_factory=dict, hash=False)
    temperature: NonNegativeFloat | None = None
    input_price: NonNegativeFloat | None = None
    output_price: NonNegativeFloat | None = None
    parallel: PositiveInt = 8
    timeout: PositiveFloat = 1800.0
    retries: NonNegativeInt = 4


@dataclass(frozen=True)
class SandboxSettings:
    """What a worker may do. `writes` lists more folders that the env must write to.

    `python` is the interpreter that workers run under, for a simulator that cannot be installed beside us.
    `keep_kernels` lets workers write Warp's compiled kernels to the user's cache, where later ones find them.
    `variables` names environment variables that workers get although they look like secrets.
    """

    network: bool = False
    writes: list[str] = field(default_factory=list)
    memory_gb: PositiveFloat = 4.0
    stall_seconds: PositiveFloat = 120.0
    python: str | None = None
    keep_kernels: bool = False
    variables: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Dynamics:
    """One step changes a `sluggish` env little.

    If an env is not quick, stays put by itself and ends no episode early, a held action brings it to rest in
    `settling_steps`.
    """

    sluggish: bool = False
    settling_steps: int | None = None


@dataclass(frozen=True)
class Probed:
    """What the probe found out about the env, which training, evaluation and exports must all apply alike."""

    # `from` fields without an `initial`. Those that are also `held` keep their last value where a step gives none.
    without_initial: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    # For each wrapper that keeps running statistics, those that every episode starts from.
    wrapper_state: dict[str, Any] = field(default_factory=dict)
    # For each entry of the policy's input that is awkward in float32: its index, offset and scale.
    obs_scaling: list[list[float]] = field(default_factory=list)
    # The two above are those of a warm start's policy, and are not measured again.
    inherited: bool = False
    # Copies of the env in one process disturb one another.
    shares_simulator: bool = False
    # An action's range that is wider than this stands for "no bounds".
    unbounded_range: float = 1e18
    # Collections are cut to `max_items` without being asked to.
    truncate_all: bool = False
    # The env says at each step which actions are legal.
    masked: bool = False
    # The seconds that a step takes on the env's clock, where its `dt` is missing or says otherwise.
    dt: float | None = None
    # The MuJoCo model is that of the env's dm_control `physics`. Its fields whose names were taken are `renamed`.
    dm_control: bool = False
    renamed: dict[str, str] = field(default_factory=dict)
    dynamics: Dynamics = Dynamics()
    # The algorithm that trained a warm start's policy.
    start_algo: str | None = None
    # Only a vector env may be unable to reset some envs and leave the others.
    resets_singly: bool = True
    # A suite's curriculum: its `terms` and `terrain_levels`, and for an evaluation the `step` that it is held at.
    curriculum: dict[str, int] = field(default_factory=dict)


class Secrets:
    """Values for workers' environment variables. They stay in memory: `asdict` leaves None in their place."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self.values = dict(values)

    def __deepcopy__(self, memo: object) -> None:
        return None


SECTIONS: dict[str, Any] = {
    "measure": Measure,
    "episode": EpisodeRules,
    "train": TrainSettings,
    "search": SearchSettings,
    "parts": Parts,
    "critic": CriticSettings,
    "llm": LlmSettings,
    "sandbox": SandboxSettings,
}


@dataclass(frozen=True)
class Task:
    """Everything in a task file. Relative paths start from `folder`. No file sets that, `probed` or `secrets`."""

    # It holds for the tables too.
    __pydantic_config__ = {"extra": "forbid", "allow_inf_nan": False}  # noqa: RUF012

    goal: str
    env: str
    horizon: PositiveInt | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, FieldSpec] = field(default_factory=dict)
    measure: Measure = Measure()
    rules: dict[str, Rule] = field(default_factory=dict)
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)
    episode: EpisodeRules = EpisodeRules()
    train: TrainSettings = TrainSettings()
    search: SearchSettings = SearchSettings()
    critic: CriticSettings = CriticSettings()
    llm: LlmSettings = LlmSettings()
    sandbox: SandboxSettings = SandboxSettings()
    folder: str = "."
    parts: Parts = Parts()
    probed: Probed = Probed()
    secrets: Any = field(default=None, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "secrets"}

    @property
    def all_kwargs(self) -> dict[str, Any]:
        """Whatever may be passed to the env: `env_kwargs`, and what each variant has in their place."""
        return {"env_kwargs": self.env_kwargs, "variants": self.variants}

    def updated(self, table: str, **settings: Any) -> "Task":
        """A copy with these settings of one table changed."""
        return replace(self, **{table: replace(getattr(self, table), **settings)})

    def with_probed(self, probed: "Task") -> "Task":
        """This task with what a probe of its env found: the horizon, the adapter, starting values and `probed`."""
        fields = {name: replace(spec, initial=probed.fields[name].initial) for name, spec in self.fields.items()}
        train = replace(self.train, sim=probed.train.sim)
        return replace(self, horizon=probed.horizon, fields=fields, train=train, probed=probed.probed)


def suite_of(task: Task) -> str | None:
    """The simulator that an env such as `mjlab:ID` names."""
    name, colon, _ = task.env.strip().partition(":")
    return name if colon and name in SUITES else None


def is_batch(task: Task) -> bool:
    """Whether there is no single env. For a vector env, that is known once the task has been probed."""
    return bool(suite_of(task)) or task.train.sim == "vector"


def replays(task: Task) -> bool:
    """Whether a seed and the actions decide an episode. The envs of a batch all draw from one random stream."""
    return not is_batch(task)
