"""What in docker/ must agree with the rest of the repository. None of it needs an engine."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from typer.main import get_command

from odqs.recipe.parsing import parse_overrides
from odqs_pipelines.cli.commands import app
from odqs_pipelines.inputs import find_recipe

ROOT = Path(__file__).parents[1]


def text(name):
    return (ROOT / name).read_text()


DOCKERFILE = text("docker/Dockerfile")
PYPROJECT = tomllib.loads(text("pyproject.toml"))
RAYJOB = yaml.safe_load(text("docker/rayjob.yaml"))["spec"]
CLUSTER = RAYJOB["rayClusterSpec"]


def stage(name):
    return re.search(rf"^FROM \S+ AS {name}$(.*?)(?=^FROM|\Z)", DOCKERFILE, re.M | re.S)[1]


def copied():
    lines = re.findall(r"^COPY (.+) \S+$", stage("source"), re.M)
    return {name for line in lines for name in line.split()}


def recipe_of(command):
    """The recipe of an `odqs run` command, as the real command line reads it."""
    program, job, *arguments = shlex.split(command)
    assert program == "odqs"
    options = get_command(app).commands[job].make_context(job, arguments).params
    return find_recipe(options["recipe"], parse_overrides(options["settings"]))


def test_images_copy_all_that_the_wheel_is_built_from():
    packages = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    needed = {"pyproject.toml", PYPROJECT["project"]["readme"], *packages}
    assert {Path(path).parts[0] for path in needed} <= copied()


def test_build_context_holds_what_is_copied_and_nothing_else():
    rules = [line for line in text(".dockerignore").splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    assert {rule[1:] for rule in rules if rule.startswith("!")} == copied()
    assert all((ROOT / name).exists() for name in copied())


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_image_runs_as_a_numbered_user_other_than_root(target):
    user = re.findall(r"^USER ([^:\s]+)", stage(target), re.M)[-1]
    assert int(user) != 0


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_image_asks_only_for_extras_that_exist(target):
    extras = re.search(r"/source\[(.+?)\]", stage(target))[1].split(",")
    assert set(extras) <= PYPROJECT["project"]["optional-dependencies"].keys()


def test_gpu_image_can_train_and_reach_both_object_stores():
    assert {"train", "s3", "gcs"} <= set(re.search(r"/source\[(.+?)\]", stage("gpu"))[1].split(","))


def test_gpu_base_has_a_supported_vllm():
    extra = PYPROJECT["project"]["optional-dependencies"]["vllm"]
    [supported] = [line for line in extra if line.startswith("vllm")]
    assert re.search(r"ARG VLLM_VERSION=(\S+)", DOCKERFILE)[1] in Requirement(supported).specifier


def test_rayjob_names_the_ray_that_the_images_install():
    assert f"ray=={CLUSTER['rayVersion']}" in text("constraints.txt").splitlines()


def test_rayjob_asks_for_gpus_that_its_workers_can_give():
    [group] = CLUSTER["workerGroupSpecs"]
    gpus = group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    local = [r for r in recipe_of(RAYJOB["entrypoint"]).roles.values() if r.engine != "openai"]
    assert all(0 < role.resources["GPU"] <= gpus for role in local)
    assert 0 < sum(role.replicas for role in local) <= group["maxReplicas"]


@pytest.mark.parametrize("file", ["compose.yaml", "compose.gpu.yaml"])
def test_compose_job_keeps_its_models_off_the_head(file):
    command = yaml.safe_load(text(f"docker/{file}"))["services"]["job"]["command"]
    assert all(role.resources for role in recipe_of(command).roles.values())
