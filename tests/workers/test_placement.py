import pytest

from odqs import InputError
from odqs.recipe import Role
from odqs_workers.engines import Setup, hardware
from odqs_workers.engines.vllm import engine_arguments
from odqs_workers.placement import (
    Deployment,
    Installed,
    choose_engine,
    describe_gpus,
    plan,
    shortfall,
)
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
    assert choose_engine("student", recipe_with().student, has, gpus) == engine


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
    assert choose_engine("student", role, has, build == "gpu", pairs) == engine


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


@pytest.mark.parametrize(("is_embedded", "engine"), [(False, "vllm"), (True, "transformers")])
def test_cluster_with_no_gpu_yet_is_asked_for_one(monkeypatch, is_embedded, engine):
    from odqs_workers import cluster

    monkeypatch.setattr(cluster.ray, "cluster_resources", lambda: {"CPU": 4})
    monkeypatch.setattr(cluster, "is_embedded", lambda: is_embedded)
    monkeypatch.setattr(cluster, "_installed_for", lambda *_: CUDA["student"])
    monkeypatch.setattr(cluster, "_wait_for_room", lambda *_: None)
    roles, (student, *_) = cluster.plan_resources(recipe_with({"student.engine": "auto"}))
    assert (roles["student"].engine, "GPU" in student.resources) == (engine, not is_embedded)


def test_whole_gpu_gets_vllms_own_memory_limit():
    assert not any("gpu_memory_utilization" in arguments_of(g) for g in groups_of({}, gpus=2))


@pytest.mark.parametrize(("gib", "dtype"), [(22, "float32"), (13, "bfloat16")])
def test_weights_and_cache_of_a_3b_model_fit_the_memory(tmp_path, monkeypatch, gib, dtype):
    import transformers

    transformers.SmolLM3Config().save_pretrained(tmp_path)
    monkeypatch.setattr(hardware, "available_memory", lambda: gib * 2**30)
    monkeypatch.setattr(hardware, "cpu_dtype", lambda: "float32")
    arguments = engine_arguments(Setup("teacher", Role(model=str(tmp_path)), 1))
    weights = 3.075e9 * {"float32": 4, "bfloat16": 2}[dtype]
    assert arguments["dtype"] == dtype
    assert 2**29 < arguments["kv_cache_memory_bytes"] < (gib * 2**30 - weights) / 4


def test_gpu_that_torch_cannot_use_is_refused_with_its_driver(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 550.54.15")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(InputError, match=r"driver 550\.54\.15.*driver 580 or later"):
        hardware.check_gpu_driver()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    hardware.check_gpu_driver()


@pytest.mark.parametrize(
    ("keys", "nodes", "told"),
    [
        ({}, [2], "2 needed (1 for student, 1 for teacher). Here has 2."),
        ({}, [1], "has 1, so the models share"),
        ({}, [0], "has 0, so the models run on the CPU"),
        ({"teacher.model": "student"}, [1], "1 needed (1 for student+teacher)"),
        (
            {"student.replicas": 4},
            [2],
            "5 needed (4 for student, 1 for teacher). Here has 2, which is too few",
        ),
        ({"teacher.resources.GPU": 4}, [2, 2, 2], "too few: teacher needs 4 GPU on one node"),
        ({"student.engine": "openai", "teacher.engine": "openai"}, [0], "none are needed"),
    ],
)
def test_dry_run_counts_the_gpus_and_says_if_they_are_missing(keys, nodes, told):
    assert told in describe_gpus(recipe_with(keys).roles, nodes, "Here")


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


def test_more_replicas_than_gpus_wait_for_gpus_and_do_not_halve_the_memory():
    groups = groups_of({"student.replicas": 4}, gpus=2)
    assert [group.resources for group in groups] == [{"GPU": 1}] * 2


def test_three_models_on_two_gpus_get_halves():
    builds = dict.fromkeys(("student", "teacher", "peer"), Installed("gpu", True))
    keys = {f"{name}.engine": "vllm" for name in builds} | {"peer.model": "peer"}
    groups = plan(recipe_with(keys).roles, builds, 2)
    assert [group.resources for group in groups] == [{"GPU": 0.5}] * 3
    assert shortfall(groups, [{"GPU": 2}]) is None


def test_provider_gets_more_requests_at_once_than_a_server_that_would_queue_them():
    def concurrency(**keys):
        return Deployment(("teacher",), Role(model="m", engine="openai", **keys), {}).concurrency

    assert concurrency() == concurrency(prices={"input": 0, "output": 0}) == 64
    assert concurrency(prices={"input": 1, "output": 2}) == 256
