import pytest
import yaml

from odqs import Environment, InputError
from odqs.loading import load_recipe
from odqs.recipe import Recipe
from odqs.recipe.parsing import parse_overrides
from odqs.recipe.resume import changes_to_data
from odqs_pipelines.inputs import find_recipe
from tests.stage import MINIMAL, recipe_with, simulated_run

CLEAN = yaml.safe_dump(MINIMAL) + "dialogue:\n  turns: 3\npairs:\n  min_margin: 0.01\n"
KEY = "sk-proj-abc123XYZ"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_recipe(path, {})

    return load


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "---\n# mine\n" + CLEAN + "\n\nask:\n  # candidates: 3\n",
        CLEAN.replace("turns: 3", 'turns: "3"').replace("0.01", "1e-2"),
        CLEAN.replace("turns: 3", "turns: 3.0")
        + "  rule: Best-vs-Rest\n  must_beat_baseline: yes\n",
        CLEAN.replace("turns: 3", "turns: 03") + "stop: {pairs: None}\n",
    ],
)
def test_recipe_as_people_type_it_reads_like_a_clean_one(load, typed):
    assert load(typed) == load(CLEAN)


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        (CLEAN + "dialog: {turns: 2}", r"dialog: no such key\. Did you mean dialogue\?$"),
        (CLEAN + "ask: {canidates: 2}", r"Did you mean ask\.candidates\?"),
        (CLEAN + "turns: 2", r"Did you mean dialogue\.turns\?"),
        (CLEAN + "ask.candidates: 2", "each key on its own level"),
        (CLEAN + "score: {k: 30}", r"score\.k: 30 is above score\.samples, 25\. Lower"),
        (CLEAN + "score: {method: quick}", r"score\.method: expected 'auto'.*found 'quick'"),
        (CLEAN + "score: {k: yes}", r"score\.k: expected a number"),
        (CLEAN + "score:\n  k:5", "score: expected keys and values"),
        (CLEAN + "reply: {samples: 3, temperature: 0}", r"reply\.samples: .*reply\.temperature 0"),
        (CLEAN + "ask: {temperature: 0}", r"ask\.candidates: .*ask\.temperature 0"),
        (CLEAN + "ask:\n  temperature: 0,8", r"ask\.temperature: expected a valid number.*0,8"),
        (CLEAN + "ask: {temperature: .nan}", r"ask\.temperature"),
        (CLEAN + "splits: {train: 0.8, test: 0.1}", r"add up to 0\.9"),
        (CLEAN + "splits: {train: 0.8, held-out: 0.2}", "held-out"),
        (CLEAN + "stop: {usd: 5}", r"stop\.usd: no role has prices"),
        (CLEAN + "dialogue: {turns: 2}", 'line 12: "dialogue" is there twice'),
        (CLEAN + "ask:\n\tcandidates: 2", "line 13: .*spaces, not tabs"),
        (CLEAN.replace("kind: math", "kind: maths"), r"tasks\.kind: .*Use .*code, .*math"),
        (CLEAN.replace("kind: math", "kind: nowhere:Env"), "cannot import nowhere:Env"),
        (CLEAN.replace("kind: math", "kind: code\n  options: {sandbx: no}"), r"options\.sandbx"),
        (CLEAN.replace("model: teacher", "engine: vllm"), r"teacher\.model: missing"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        ("", "expected a recipe"),
    ],
)
def test_fault_is_refused_with_its_key_and_the_way_out(load, typed, message):
    with pytest.raises(InputError, match=message):
        load(typed)


@pytest.mark.parametrize(
    "line",
    [
        f"api_key: {KEY}",
        f"api_key_env: {KEY}",
        f"base_url: https://me:{KEY}@example.com/v1",
        f"base_url: https://example.com/v1?key={KEY}",
        f"engine_args: {{hf_token: {KEY}}}",
        f"engine_args: {{extra_headers: {{Authorization: Bearer {KEY}}}}}",
        f"api_key: {KEY}: oops",
    ],
)
def test_key_in_a_recipe_is_refused_and_not_repeated(load, line):
    with pytest.raises(InputError) as refusal:
        load(CLEAN.replace("model: teacher", f"model: teacher\n  {line}"))
    assert KEY not in str(refusal.value)


def test_relative_source_resolves_beside_its_recipe(load, tmp_path):
    assert load(CLEAN).tasks.source == str(tmp_path / "tasks.jsonl")
    assert load(CLEAN.replace("tasks.jsonl", "openai/gsm8k")).tasks.source == "openai/gsm8k"


def test_source_on_the_command_line_resolves_where_it_is_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recipe = find_recipe("quickstart", {"tasks.source": "mine.csv"})
    assert recipe.tasks.source == str(tmp_path / "mine.csv")


def test_settings_are_typed_as_in_a_file_but_prose_stays_prose():
    typed = ["ask.candidates=3", "student.resources={num_gpus: 0.5}", "ask.system=Rule #1: ask"]
    recipe = recipe_with(parse_overrides(typed))
    assert (recipe.ask.candidates, recipe.student.resources) == (3, {"GPU": 0.5})
    assert recipe.ask.system == "Rule #1: ask"


def test_example_is_no_shipped_name():
    with pytest.raises(InputError, match=r"pir-math: no such file\. The shipped .*quickstart"):
        find_recipe("pir-math")


def test_recipe_is_validated_once_and_builds_one_environment(monkeypatch):
    calls, validate, build = [], Recipe.model_validate, Environment.__init__
    monkeypatch.setattr(Recipe, "model_validate", lambda t: calls.append("recipe") or validate(t))
    monkeypatch.setattr(Environment, "__init__", lambda *a: calls.append("kind") or build(*a))
    find_recipe("agent-sql")
    assert calls == ["recipe", "kind"]


@pytest.mark.parametrize("name", ["quickstart", "tutor", "agent-sql", "guess-number"])
def test_loaded_recipe_is_valid_and_loads_as_itself(name):
    recipe = find_recipe(name)
    assert Recipe.model_validate(recipe.model_dump()) == recipe
    assert find_recipe(recipe.model_dump()) == recipe


def test_every_key_has_a_description():
    schema = Recipe.model_json_schema()
    sections = {"Recipe": schema, **schema["$defs"]}
    keys = [(name, *key) for name, one in sections.items() for key in one["properties"].items()]
    assert [(name, key) for name, key, about in keys if "description" not in about] == []


def test_key_that_is_taken_out_of_a_recipe_is_a_change_to_its_run(tmp_path):
    run = simulated_run(tmp_path, {"dialogue.turns": 1}, tasks=1)
    assert find_recipe(MINIMAL, out=run).dialogue.turns == 5


@pytest.mark.parametrize(
    "change",
    [
        {"student.replicas": 4, "teacher.concurrency": 8, "student.resources.GPU": 2},
        {"student.engine_args.gpu_memory_utilization": 0.5},
        {"pairs.rule": "best_vs_worst", "tasks.limit": 9, "stop.pairs": 5, "splits": {"train": 1}},
    ],
)
def test_resume_allows_what_leaves_the_data_alone(change):
    assert changes_to_data(recipe_with(), recipe_with(change)) == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("student.model", "other"),
        ("seed", 1),
        ("ask.temperature", 1.0),
        ("reply.system", "Be terse."),
        ("score.samples", 50),
        ("student.engine_args.quantization", "fp8"),
    ],
)
def test_resume_names_what_would_alter_the_data(key, value):
    (change,) = changes_to_data(recipe_with(), recipe_with({key: value}))
    assert change.startswith(f"{key} was ")


def test_shipped_recipes_licence_does_not_pass_to_other_tasks():
    other = {"tasks.source": str(find_recipe("quickstart").tasks.source)}
    assert find_recipe("quickstart").tasks.license == "apache-2.0"
    assert find_recipe("quickstart", other).tasks.license is None
    assert find_recipe("quickstart", other | {"tasks.license": "mit"}).tasks.license == "mit"
