import pytest

from odqs import InputError
from odqs_workers.engines import Setup
from odqs_workers.engines.vllm import engine_arguments
from odqs_workers.placement import Installed, choose_engine, plan, shortfall
from tests.stage import recipe_with

CUDA = dict.fromkeys(("student", "teacher"), Installed("gpu", True))


def groups_of(overrides, gpus):
    return plan(
        recipe_with({"student.engine": "vllm", "teacher.engine": "vllm"} | overrides).roles,
        CUDA,
        gpus,
    )


def arguments_of(group):
    return engine_arguments(Setup(group.name, group.role, 1, group.resources.get("GPU", 0)))


@pytest.mark.parametrize(
    ("has", "gpus", "engine"),
    [
        (Installed("gpu", True), True, "vllm"),
        (Installed("gpu", True), False, "transformers"),
        (Installed("cpu", True), False, "vllm"),
        (Installed(None, True), True, "transformers"),
    ],
)
def test_auto_takes_vllm_only_where_it_can_run(has, gpus, engine):
    assert choose_engine("student", recipe_with().student, has, gpus)[0] == engine


@pytest.mark.parametrize(
    ("build", "pairs", "keys", "engine"),
    [
        ("cpu", 60, {}, "transformers"),
        ("cpu", 5_000, {}, "vllm"),
        ("cpu", 60, {"student.engine_args.block_size": 32}, "vllm"),
        ("gpu", 60, {}, "vllm"),
    ],
)
def test_short_run_on_a_cpu_does_not_wait_for_vllm(build, pairs, keys, engine):
    role, has = recipe_with(keys).student, Installed(build, True)
    assert choose_engine("student", role, has, build == "gpu", pairs)[0] == engine


def test_base_install_says_which_extra_to_add():
    with pytest.raises(InputError, match=r"\[vllm\].*\[local\].*base_url"):
        choose_engine("student", recipe_with().student, Installed(None, False), True)


def test_roles_of_one_model_share_an_engine():
    (group,) = groups_of({"teacher.model": "student", "student.replicas": 2}, gpus=2)
    assert (group.name, group.role.replicas, group.resources) == ("student+teacher", 2, {"GPU": 1})


def test_two_models_on_one_gpu_get_shares_that_fit():
    groups = groups_of({}, gpus=1)
    assert [arguments_of(g)["gpu_memory_utilization"] for g in groups] == [0.45, 0.45]
    assert shortfall(groups, [{"GPU": 1}]) is None


def test_role_with_no_share_takes_what_the_other_leaves():
    student, _ = groups_of({"teacher.resources.GPU": 0.7}, gpus=1)
    assert student.resources == {"GPU": 0.3}


@pytest.mark.parametrize("key", ["resources.GPU", "engine_args.tensor_parallel_size"])
def test_several_gpus_mean_tensor_parallel_and_the_reverse(key):
    student, teacher = groups_of({f"teacher.{key}": 4}, gpus=8)
    arguments = arguments_of(teacher)
    assert (student.resources, teacher.resources) == ({"GPU": 1}, {"GPU": 4})
    assert (arguments["tensor_parallel_size"], arguments["distributed_executor_backend"]) == (
        4,
        "mp",
    )


def test_recipes_engine_arguments_win():
    student, _ = groups_of({"student.engine_args": {"max_model_len": 99, "quantization": "fp8"}}, 2)
    assert arguments_of(student).items() >= {"max_model_len": 99, "quantization": "fp8"}.items()


def test_shortfall_knows_that_a_replica_needs_one_node():
    groups = groups_of({"teacher.resources.GPU": 4}, gpus=6)
    assert "teacher needs 4 GPU on one node" in shortfall(groups, [{"GPU": 2}] * 3)
    assert shortfall(groups, [{"GPU": 1}, {"GPU": 4}]) is None


def test_shares_of_a_gpu_are_not_pooled_across_gpus():
    groups = groups_of(
        {"student.resources.GPU": 0.6, "student.replicas": 3, "teacher.engine": "openai"}, 2
    )
    assert "room for 2" in shortfall(groups, [{"GPU": 2}])


def test_more_replicas_than_gpus_wait_for_gpus_and_do_not_halve_the_memory():
    groups = groups_of({"student.replicas": 4}, gpus=2)
    assert [group.resources for group in groups] == [{"GPU": 1}] * 2


def test_three_models_on_two_gpus_get_halves():
    builds = dict.fromkeys(("student", "teacher", "peer"), Installed("gpu", True))
    keys = {f"{name}.engine": "vllm" for name in builds} | {"peer.model": "peer"}
    groups = plan(recipe_with(keys).roles, builds, 2)
    assert [group.resources for group in groups] == [{"GPU": 0.5}] * 3
    assert shortfall(groups, [{"GPU": 2}]) is None
