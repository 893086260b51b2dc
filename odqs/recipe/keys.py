"""Every key of a recipe, with its type, its default and its description.

A kind of task, or another key, may change a default: `odqs.loading` fills those in. The rules that
span several keys are in `odqs.recipe.checks`.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    ValidationError,
    WrapValidator,
    field_validator,
    model_validator,
)

from odqs.core.records import LEAKS, Flag

PASS_AT_K, LIKELIHOOD, RECALL = "pass_at_k", "likelihood", "recall"
AUTO = "auto"
# The attempts in a round of sampling.
ROUND = 5
ROLES = ("student", "teacher", "peer", "judge", "solver")
FUNCTION_PATH = r"[\w.]+(?<!\.py):[\w.]+"
ENGINES = ("auto", "vllm", "openai", "transformers")

_SECRET = re.compile(r"(^|[-_])(token|api[-_]?key|secret|password|authorization)$", re.IGNORECASE)


def _not_a_switch(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}")
    return value


def _word(value: object) -> object:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _count_or_auto(value: object, validate: Callable[[object], object]) -> object:
    try:
        return validate(_word(value))
    except ValidationError:
        raise ValueError("expected auto, or a whole number of 1 or more") from None


def _without_secrets(args: dict[str, Any]) -> dict[str, Any]:
    for key, value in args.items():
        if _SECRET.search(str(key)) and isinstance(value, str):
            raise ValueError(f"{key} would be stored with the run. Use HF_TOKEN or api_key_env")
        if isinstance(value, dict):
            _without_secrets(value)
    return args


def plain_url(url: str | None) -> str | None:
    parts = urlsplit(url or "http://unset")
    if "@" in parts.netloc or parts.query:
        raise ValueError("takes no password or query. Name the key's variable in api_key_env")
    is_url = parts.scheme in ("http", "https") and parts.hostname and "${" not in parts.geturl()
    if not is_url or parts.path.rstrip("/").endswith("/completions"):
        raise ValueError("expected the server's base URL, such as http://localhost:8000/v1")
    return url


_Number, _Word = BeforeValidator(_not_a_switch), BeforeValidator(_word)
Count = Annotated[int, Field(ge=1), _Number]
Share = Annotated[float, Field(ge=0, le=1), _Number]
Temperature = Annotated[float, Field(ge=0, le=2), _Number]
Name = Annotated[str, BeforeValidator(lambda v: v.strip() if isinstance(v, str) else v)]
# Recipes are stored with the run and printed on its card, so they hold no secret.
_Arguments = Annotated[dict[str, Any], AfterValidator(_without_secrets)]


def _one_or_several(names: object) -> object:
    """A list may be typed as `a,b`, and an empty one as null."""
    return names.split(",") if isinstance(names, str) else () if names is None else names


_Several = BeforeValidator(_one_or_several)
_EachOnce = AfterValidator(lambda names: tuple(dict.fromkeys(names)))


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _heading_alone(cls, value: object) -> object:
        """A heading whose keys are all commented out reads as null."""
        return {} if value is None else value


def _joined(names: object) -> object:
    """Several columns for one are stored as "Body + Question"."""
    return " + ".join(map(str, names)) if isinstance(names, list | tuple) else names


class Tasks(Section):
    kind: Annotated[Name, AfterValidator(lambda kind: kind if ":" in kind else kind.lower())]
    """The kind of task: a built-in name, an entry point or `module:Class`."""
    source: Name = ""
    """The file, folder, URL or Hub dataset that holds the tasks."""
    subset: Name | None = None
    """The configuration of a Hub dataset."""
    split: Name = "train"
    """The split of a Hub dataset."""
    limit: Count | None = None
    """The most tasks to play."""
    shuffle: bool = False
    """Whether the tasks are shuffled before `limit` applies."""
    plays: Count = 1
    """The number of episodes for each task."""
    columns: dict[str, Annotated[str, BeforeValidator(_joined)]] = {}
    """The source's name for each of the kind's columns, where the two differ."""
    options: dict[str, Any] = {}
    """The kind's own settings."""
    license: Name | None = None
    """The source's licence, for the dataset card."""
    keep: Annotated[tuple[Annotated[Name, Field(min_length=1)], ...], _Several, _EachOnce] = ()
    """Columns of the source that are copied into the datasets."""
    max_bad_share: Share = 0.1
    """The largest share of unreadable rows that are skipped before the source is refused."""

    @property
    def reads_logs(self) -> bool:
        return self.columns.get("logged_reply") != ""


class Prices(Section):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    """The price of prompt tokens."""
    output: NonNegativeFloat
    """The price of output tokens."""
    cached_input: NonNegativeFloat | None = None
    """The price of prompt tokens that are read from the provider's cache, if it differs."""
    cache_write: NonNegativeFloat | None = None
    """The price of prompt tokens that are written to the provider's cache, if it differs."""

    @property
    def is_free(self) -> bool:
        return not (self.input or self.output)

    def usd(self, prompt: int, cached: int, output: int, cache_writes: int = 0) -> float:
        """`cached` and `cache_writes` are parts of `prompt`."""
        read = self.input if self.cached_input is None else self.cached_input
        write = self.input if self.cache_write is None else self.cache_write
        plain = (prompt - cached - cache_writes) * self.input
        return (plain + cached * read + cache_writes * write + output * self.output) / 1e6


class Role(Section):
    model: Name = Field(min_length=1)
    """A Hub id, a folder, or the server's name for the model."""
    adapter: Name | None = None
    """A LoRA adapter to load on the model."""
    adapter_hash: Name | None = None
    """The hash of the adapter's weights, which the run fills in."""
    engine: Name = "auto"
    """What runs the model: `auto`, `vllm`, `openai` or `transformers`."""
    replicas: Count = 1
    """The number of actors that each hold the model."""
    concurrency: Count | None = None
    """The most requests in flight on one replica, in place of the engine's default."""
    resources: dict[str, NonNegativeFloat] = {}
    """The Ray resources of one replica, as in `{GPU: 0.5}`."""
    engine_args: _Arguments = {}
    """Arguments for a local engine, or more fields for each request to a server."""
    base_url: Annotated[Name | None, AfterValidator(plain_url)] = None
    """The address of an OpenAI-compatible server."""
    api_key_env: Name | None = None
    """The environment variable that holds the server's key."""
    requests_per_minute: PositiveFloat | None = None
    """The most requests to a server in a minute, over all replicas and retries."""
    prices: Prices | None = None
    """The model's prices, which default to its provider's listed ones."""
    timeout_seconds: PositiveFloat = 600
    """The time for a local engine to make progress, or for a server to write 4,096 tokens."""
    cache: Name | None = None
    """A folder or URL that keeps the model's responses, so that no request is paid twice."""

    def shares(self, other: "Role") -> bool:
        """Whether one engine serves both."""
        sizes = {"replicas", "concurrency"}
        return self.model_dump(exclude=sizes) == other.model_dump(exclude=sizes)

    @field_validator("engine")
    @classmethod
    def _known_engine(cls, engine: str) -> str:
        if ":" in engine:  # an import path, as tests and benchmarks use
            return engine
        if engine.lower() not in ENGINES:
            raise ValueError(f'there is no engine "{engine}". Use one of {", ".join(ENGINES)}')
        return engine.lower()

    @field_validator("resources")
    @classmethod
    def _named_as_ray_does(cls, resources: dict[str, float]) -> dict[str, float]:
        def name(key: str) -> str:
            usual = re.fullmatch(r"(?:num_)?([cg]pu)s?", key, re.IGNORECASE)
            return usual[1].upper() if usual else key

        named = {name(key): amount for key, amount in resources.items()}
        if any(amount > 1 and amount % 1 for amount in named.values()):
            raise ValueError("an amount above 1 must be a whole number")
        return named

    @field_validator("api_key_env")
    @classmethod
    def _variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*|[a-z_]+", name):
            raise ValueError("expected a variable's name, such as OPENAI_API_KEY, not the key")
        return name


class Select(Section):
    student_score_below: Annotated[float, Field(gt=0, le=1), _Number] | None = 0.5
    """Skip a task whose score with no dialogue is this or more; null keeps all."""
    teacher_solves: bool = False
    """Whether to skip a task that the teacher gets wrong in one reasoned sample."""
    score_with_facts_above: Share | None = None
    """Skip a task that its facts do not help, or leave at this score or less; 0 with facts."""

    @model_validator(mode="before")
    @classmethod
    def _heading_alone(cls, value: object) -> object:
        keeps_all = {"student_score_below": None, "score_with_facts_above": None}
        return keeps_all if value is None else value


class DialogueRules(Section):
    turns: Count = 5
    """The most turns in an episode."""
    explore: Share = 0.2
    """The chance of following another candidate than the best."""
    stop_when_solved: bool = True
    """Whether an episode ends after a turn that brings Pass@k to 0.95."""
    stop_when_stuck: bool = True
    """Whether an episode ends after a turn in which no candidate got a score."""
    leaks: Annotated[Literal["drop", "keep"], _Word] = "drop"
    """Whether a candidate that leaks the answer is dropped, or is flagged and kept."""
    assess_after: Annotated[int, Field(ge=0), _Number] | None = None
    """The number of turns after which the teacher gives feedback on two attempts."""
    may_answer: bool = False
    """Whether answering at once is a candidate."""
    question_cost: Share = 0.0
    """The score that a question must gain to beat answering at once."""
    tools: bool = False
    """Whether the student works as an agent, and asks by a tool call."""
    steps: Count = 20
    """The most tool calls that an agent makes, apart from its questions."""

    def admits(self, flags: Collection[Flag]) -> bool:
        return not flags or (self.leaks == "keep" and LEAKS.issuperset(flags))


class Step(Section):
    """How a model is prompted and sampled in one step of a turn."""

    temperature: Temperature
    """The sampling temperature."""
    max_tokens: Count = 512
    """The most tokens in one output, reasoning included."""
    thinking: bool = False
    """Whether a thinking model reasons first."""
    system: str | None = None
    """The system message, in place of the kind's."""
    instruction: str | None = None
    """The text that ends the last user message, in place of the kind's."""


class AskStep(Step):
    temperature: Temperature = 0.8
    """The sampling temperature of questions."""
    max_tokens: Count = 256
    """The most tokens in one candidate, reasoning included."""
    candidates: Count = 5
    """The most distinct candidates in a turn. With facts, fewer are drawn if they give a pair."""
    resamples: Annotated[int, Field(ge=0), _Number] = 2
    """The most further batches, for what a turn lacks. With 0, all candidates are drawn at once."""
    peer_candidates: Count = 5
    """The most further candidates from the peer. With facts, only if the student has no winner."""
    scaffold: bool = False
    """Whether the student lists what is known and unknown before it asks."""
    hindsight: bool = False
    """Whether the peer is shown each needed fact, and writes its candidates for that fact."""


class ReplyStep(Step):
    temperature: Temperature = 0.0
    """The sampling temperature of replies, which is 0.8 where there are several."""
    samples: Annotated[Count | Literal["auto"], WrapValidator(_count_or_auto)] = 1
    """The number of replies to each question, or `auto` to sample until the order is settled."""
    matcher: Name = "teacher"
    """What matches a question to the task's facts; with `none`, the teacher writes freely."""

    @property
    def at_first(self) -> int:
        """The replies that every question gets."""
        return self.samples if isinstance(self.samples, int) else 1

    @property
    def matches(self) -> bool:
        """Whether replies come from facts."""
        return self.matcher != "none"

    @property
    def function(self) -> str | None:
        """The import path of the function that matches, if no model does."""
        return self.matcher if ":" in self.matcher else None

    @field_validator("matcher")
    @classmethod
    def _known_matcher(cls, matcher: str) -> str:
        if matcher.lower() in ("teacher", "embedding", "none"):
            return matcher.lower()
        if not re.fullmatch(FUNCTION_PATH, matcher):
            raise ValueError(
                "expected teacher, embedding, none, or module:function "
                "(for match() in rules.py, rules:match)"
            )
        return matcher


class Attempt(Step):
    temperature: Temperature = 0.3
    """The sampling temperature of attempts."""
    style: Annotated[Literal["direct", "reasoned"], _Word] = "direct"
    """`direct` asks for the answer alone, and `reasoned` for the working too."""

    @property
    def is_direct(self) -> bool:
        return self.style == "direct" and not self.thinking


class Judging(Step):
    temperature: Temperature = 0.0
    """The judge's sampling temperature."""


class ScoreRules(Section):
    measure: Annotated[str, _Word] = PASS_AT_K
    """What a score is: `pass_at_k`, `likelihood`, `recall` or a measure of the kind's own."""
    method: Annotated[Literal["auto", "fixed", "adaptive", "exact"], _Word] = "auto"
    """How a score is estimated; `auto` is `exact` wherever that is valid."""
    otherwise: Annotated[Literal["fixed", "adaptive"], _Word] = "adaptive"
    """The method that `auto` takes where `exact` is not valid."""
    k: Count = 5
    """The k of Pass@k."""
    samples: Annotated[Count, Field(le=10_000)] = 25
    """A candidate's budget of attempts. A close race over a tutor's replies may take twice that."""
    server_logprobs: bool = False
    """Whether exact scores are tried through the student's server."""

    @property
    def is_the_kinds_own(self) -> bool:
        """Whether the environment gives the scores, and not the student."""
        return self.measure not in (PASS_AT_K, LIKELIHOOD)


class PairRules(Section):
    rule: Annotated[Literal["best_vs_rest", "best_vs_worst"], _Word] = "best_vs_rest"
    """Whether a turn's best candidate is paired with every worse one, or only the worst."""
    min_margin: Share = 0.1
    """The least difference in score between chosen and rejected."""
    min_confidence: Share = 0.95
    """The least probability that a pair's order is right."""
    must_beat_baseline: bool = True
    """Whether the chosen question must score above the dialogue without it."""
    k: Count | None = None
    """Another k to compute Pass@k at, from the stored counts."""
    max_per_task: Count | None = None
    """The most pairs from one task, of which the widest margins are kept."""
    max_answer_share: Share | None = None
    """The largest share of pairs that prefer answering: 0.3 under `may_answer`, 1 for `calls`."""
    exclude_tasks: tuple[Name, ...] = ()
    """The ids of tasks to leave out of every dataset and figure."""
    types: tuple[Annotated[str, _Word], ...] = ()
    """Keep only the pairs whose chosen question is of one of these types."""
    sft_min_score: Share | None = None
    """Write an SFT row for each turn whose best candidate scores this much, paired or not."""
    system: str | None = None
    """The datasets' system message, in place of the one that the student saw."""
    instruction: str | None = None
    """The datasets' instruction, in place of the one that the student saw."""
    replies: bool = False
    """Whether `dpo` rows also hold the reply that each side got."""
    where: Annotated[Name | None, AfterValidator(lambda text: text or None)] = None
    """A filter that the datasets' rows must pass."""


class Stop(Section):
    pairs: Count | None = None
    """End the run once about this many pairs exist."""
    tokens: Count | None = None
    """The cap on the prompt and output tokens of all roles."""
    usd: Annotated[PositiveFloat, _Number] | None = None
    """The cap on spending, in US dollars."""


class Cluster(Section):
    episodes: Count | None = None
    """The most episodes in flight, which defaults to the engines' total concurrency."""
    rollouts: Count | None = None
    """The number of actors that play episodes, which defaults to one for 512 in flight."""
    scorers: Count | None = None
    """The number of actors that score: one for 512 episodes in flight, and none up to 256."""
    wait_seconds: PositiveFloat = 900
    """How long to wait for nodes, a lost role or a server's outage."""


class Publish(Section):
    repo_id: Name | None = None
    """The Hub dataset to publish to when the run ends."""
    license: Name | None = None
    """The published dataset's licence."""
    public: bool = False
    """Whether the published dataset is public."""
    redact: bool = False
    """Whether private values are replaced before the upload, which they otherwise stop."""
    allow_private: bool = False
    """Whether the upload goes ahead in spite of private values."""


Stage = Annotated[Literal["sft", "dpo", "grpo"], _Word]
Reward = Annotated[Literal["ask_f1", "shaped", "outcome", "measure"], _Word]


class Train(Section):
    stages: Annotated[tuple[Stage, ...], Field(min_length=1), _Several] = ("sft", "dpo")
    """The stages to train, which run in the order SFT, DPO, GRPO."""
    model: Name | None = None
    """The weights to train, if the student was behind a server."""
    batch_size: Count = 64
    """The number of rows in a step, over all devices."""
    epochs: Count = 5
    """The number of epochs in each stage."""
    control: bool = False
    """Whether to train a control, whose chosen and rejected sides are drawn at random."""
    seed: Annotated[int, Field(ge=0, lt=2**31), _Number] | None = None
    """The seed of the first weights, the rows' order and a control's draws, in place of TRL's."""
    weigh_by: Annotated[Literal["confidence", "expected_margin"], _Word] | None = None
    """The column by which each DPO pair is weighted."""
    lora: _Arguments = {}
    """Fields of peft's `LoraConfig`."""
    sft: _Arguments = {}
    """Fields of TRL's `SFTConfig`."""
    dpo: _Arguments = {}
    """Fields of TRL's `DPOConfig`."""
    grpo: _Arguments = {}
    """Fields of TRL's `GRPOConfig`."""
    rewards: Annotated[tuple[Reward, ...], _Several] = ()
    """GRPO's rewards, which default to all that the tasks have except `shaped`."""


class Prepare(Section):
    writer: Annotated[Literal["teacher", "rule"], _Word] | None = None
    """What moves details out of a task, which is the teacher if the recipe names one."""
    complete: Share = 0.3
    """The share of kept tasks that are written with nothing missing."""
    attempts: Count = 3
    """The number of the teacher's attempts in each trial of a task."""
    statements_only: bool = False
    """Whether to keep only the math tasks that can lose a whole statement."""


class Models(Section):
    """The models of a job, and where and at what cost they may run."""

    student: Role | None = None
    """The model that asks."""
    teacher: Role | None = None
    """The model that replies, or matches a question to a fact."""
    peer: Role | None = None
    """A stronger model that adds candidates, which may be chosen and are never rejected."""
    judge: Role | None = None
    """The model that grades, for the kinds that need one, which defaults to the teacher's."""
    solver: Role | None = None
    """A fixed model that makes the attempts in the student's place."""
    stop: Stop = Stop()
    """When the run ends early."""
    cluster: Cluster = Cluster()
    """How the work is spread over the cluster."""

    @property
    def roles(self) -> Mapping[str, Role]:
        return {name: role for name in ROLES if (role := getattr(self, name))}

    def steps_of(self, role: str) -> tuple[Step, ...]:
        """The settings that a role will be sampled at, where they are known."""
        return ()

    def only(self, *roles: str) -> "Models":
        """These settings, for a job that needs only some of the roles."""
        kept: dict[str, Any] = {name: self.roles.get(name) for name in roles}
        return Models.model_construct(stop=self.stop, cluster=self.cluster, **kept)

    @model_validator(mode="after")
    def _servable(self) -> Self:
        for name, role in self.roles.items():
            if role.base_url and role.engine in ("vllm", "transformers"):
                raise ValueError(
                    f"{name}.base_url: the {role.engine} engine loads the model itself. "
                    f"To reach a server, set {name}.engine to openai"
                )
            if role.adapter and (role.base_url or role.engine == "openai"):
                raise ValueError(
                    f"{name}.adapter: a server loads its own adapters. "
                    f"Give the name that it serves the adapter under as {name}.model"
                )
        return self


class Recipe(Models):
    seed: Annotated[int, _Number] = 0
    """The seed from which every request's own seed is hashed."""
    tasks: Tasks
    """Where the tasks come from."""
    student: Role
    """The model that asks and, if there is no solver, attempts the task."""
    select: Select = Select()
    """Which tasks are played."""
    dialogue: DialogueRules = DialogueRules()
    """How an episode goes."""
    ask: AskStep = AskStep()
    """How the student's candidates are sampled."""
    reply: ReplyStep = ReplyStep()
    """How a question gets its reply."""
    attempt: Attempt = Attempt()
    """How the task is attempted."""
    judging: Judging = Judging()
    """How the judge is prompted and sampled."""
    score: ScoreRules = ScoreRules()
    """How a candidate is scored."""
    pairs: PairRules = PairRules()
    """Which comparisons become pairs."""
    splits: dict[str, Share] = {"train": 0.9, "test": 0.1}
    """The share of tasks in each split of the datasets."""
    publish: Publish = Publish()
    """Where the datasets are published."""
    train: Train = Train()
    """The settings of `odqs train`."""
    prepare: Prepare = Prepare()
    """The settings of `odqs prepare`."""

    @property
    def measure_name(self) -> str:
        """What scores are called, under the pair rules."""
        if self.score.measure == PASS_AT_K:
            return f"Pass@{self.pairs.k or self.score.k}"
        return self.score.measure.replace("_", " ").title().replace("Ask F1", "Ask-F1")

    @property
    def k(self) -> int:
        """The k of the stored scores. Any measure but Pass@k is its own rate."""
        return self.score.k if self.score.measure == PASS_AT_K else 1

    @property
    def rounds(self) -> tuple[int, int]:
        """Where replies are sampled: a candidate's most rounds, and the attempts in each."""
        replies, budget = max(2, self.reply.at_first), self.score.samples
        attempts = max(self.k, min(ROUND, budget // replies))
        return max(replies, budget // attempts), attempts

    def steps_of(self, role: str) -> tuple[Step, ...]:
        steps = {"teacher": self.reply, "judge": self.judging}
        own = () if role == "solver" else (steps.get(role, self.ask),)
        return (*own, self.attempt) if role == self.attempter else own

    @property
    def attempter(self) -> str:
        """The role that attempts the task."""
        return "solver" if self.solver else "student"

    def why_not_exact(self) -> str | None:
        """What keeps every task from an exact score, if anything does."""
        if self.dialogue.tools:
            return "the attempts call tools"
        if not self.attempt.is_direct:
            return "the attempts reason before they answer"
        is_served = self.roles[self.attempter].engine == "openai"
        if is_served and not self.score.server_logprobs:
            return f"the {self.attempter} is on a server, and score.server_logprobs is off"
        if is_served and self.attempt.temperature > 1:
            return "a server's top tokens cannot tell the chances at a temperature above 1"
        return None

    @field_validator("splits")
    @classmethod
    def _whole(cls, splits: dict[str, float]) -> dict[str, float]:
        for name in splits:
            # `datasets` reserves "all", and refuses dashes.
            if name == "all" or not re.fullmatch(r"\w+", name, re.ASCII):
                raise ValueError(f'"{name}" cannot name a split. Use a word such as "validation"')
        if abs(sum(splits.values()) - 1) > 1e-6:
            raise ValueError(
                f"the shares add up to {sum(splits.values()):g}. Make them add up to 1, "
                "as in {train: 0.8, test: 0.2}"
            )
        return splits
