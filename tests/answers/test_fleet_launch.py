"""The commands of pools and of replicas that span machines, as a shell runs them, and the files that hold them."""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest
import yaml
from command_line import run
from deployed import as_compose_runs, as_kubernetes_runs, files_for, launch_for, objects, pods, templates

from inferplan import Deployment, InferplanError, load_model
from inferplan.answers.manifests.compose import compose
from inferplan.answers.manifests.kubernetes import kubernetes

DENSE, EXPERTS = "llama-3.3-70b", "deepseek-v3.2"
ENGINES = ["vllm", "sglang", "trtllm"]
# One machine and a half: the decode replica of 4 GPUs, and then four prefill replicas of 2.
SHARING = {"tp": 4, "replicas": 1, "prefill_tp": 2, "prefill_replicas": 4}
WIDE = {"tp": 1, "attention_dp": 16, "ep": 16}
WIDE_POOLS = WIDE | {f"prefill_{key}": size for key, size in WIDE.items()} | {"prefill_replicas": 2}
STUB = '#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@" > "$OUT/words"; env > "$OUT/env"\n'
ADDRESSES = {"ADDRESS": "10.0.0.9", "LEADER": "10.0.0.8", "NODE_2": "10.0.0.7"}
ADDRESSES |= {f"MACHINE_{number}": f"10.0.1.{number}" for number in range(1, 9)}


class Ran:
    def __init__(self, folder):
        self.words = (folder / "words").read_text().splitlines()
        self.env = dict(line.split("=", 1) for line in (folder / "env").read_text().splitlines() if "=" in line)
        self.files = {path.name: yaml.safe_load(path.read_text()) for path in folder.glob("*.yaml")}

    def __getitem__(self, flag):
        return self.words[self.words.index(flag) + 1] if flag in self.words else None


@pytest.fixture
def shell(tmp_path):
    """Runs a command with stubs in place of the programs."""
    if sys.platform == "win32":
        pytest.skip("the commands are for a POSIX shell")
    for name in ("vllm", "sglang", "trtllm-serve", "mpirun", "smg", "vllm-router"):
        (tmp_path / name).write_text(STUB)
        (tmp_path / name).chmod(0o755)

    def ran(command, variables=ADDRESSES):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        env = {"PATH": f"{tmp_path}:{os.defpath}", "OUT": str(folder), **variables}
        subprocess.run(["sh", "-c", command], env=env, cwd=folder, check=True, capture_output=True)
        return Ran(folder)

    return ran


def by_role(shell, deployment):
    """The first machine of each role's first command."""
    firsts = [each for each in reversed(launch_for(deployment).commands) if each.node == 0]
    return {each.role: shell(each.command) for each in firsts}


def routed_to(router):
    """Each role's addresses, as a router's command lists them."""
    if config := router.files.get("trtllm-router.yaml"):
        return {"prefill": config["context_servers"]["urls"], "decode": config["generation_servers"]["urls"]}
    pairs = list(zip(router.words, router.words[1:], strict=False))
    return {
        role: [url.removeprefix("http://") for flag, url in pairs if flag == f"--{role}"]
        for role in ("prefill", "decode")
    }


@pytest.mark.parametrize("engine", ENGINES)
def test_servers_that_share_a_machine_share_no_gpu_or_port_and_the_router_finds_each(shell, engine):
    *servers, router = launch_for(Deployment(DENSE, "h200", engine=engine, **SHARING)).commands
    taken, listening = Counter(), {"prefill": [], "decode": []}
    for command in servers:
        for machine in command.machines:
            ran = shell(command.command, {"ADDRESS": f"10.0.1.{machine}"})
            ports = [ran["--port"], ran["--disaggregation-bootstrap-port"], ran.env.get("VLLM_NIXL_SIDE_CHANNEL_PORT")]
            taken.update((machine, each) for each in [*ran.env["CUDA_VISIBLE_DEVICES"].split(","), *ports] if each)
            listening[command.role].append(f"{ran['--host']}:{ran['--port']}")
    assert set(taken.values()) == {1}
    assert Counter(machine for machine, each in taken if len(each) == 1) == {1: 8, 2: 4}
    found = routed_to(shell(router.command))
    assert {role: sorted(each) for role, each in found.items()} == {r: sorted(each) for r, each in listening.items()}
    assert (len(found["prefill"]), len(found["decode"])) == (4, 1)


def test_sglangs_router_knows_where_each_prefill_server_meets_decode_servers(shell):
    *servers, router = (
        shell(each.command) for each in launch_for(Deployment(DENSE, "h200", engine="sglang", **SHARING)).commands
    )
    meets = {each["--port"]: each["--disaggregation-bootstrap-port"] for each in servers[:-1]}
    listed = re.findall(r"--prefill \S+:(\d+) (\d+)", " ".join(router.words))
    assert len(listed) == 4
    assert all(meets[port] == bootstrap for port, bootstrap in listed)


@pytest.mark.parametrize(
    ("engine", "flag", "port"), [("vllm", "--master-addr", ""), ("sglang", "--dist-init-addr", ":20000")]
)
def test_every_machine_of_a_replica_joins_its_first(shell, engine, flag, port):
    *nodes, router = launch_for(Deployment("kimi-k2", "p5.48xlarge", engine=engine, tp=8, pp=3, replicas=2)).commands
    assert [each.machines for each in nodes] == [(1, 4), (2, 5), (3, 6)]
    ran = [shell(each.command) for each in nodes]
    assert [(each["--nnodes"], each["--node-rank"]) for each in ran] == [("3", "0"), ("3", "1"), ("3", "2")]
    assert [each[flag] for each in ran] == [f"10.0.0.{last}{port}" for last in (9, 8, 8)]
    assert ["--headless" in each.words for each in ran] == [False, *[engine == "vllm"] * 2]
    assert shell(router.command).words[-2:] == [f"http://10.0.1.{n}:{ran[0]['--port']}" for n in (1, 4)]


def test_mpi_starts_a_process_for_each_gpu_of_tensorrt_llm(shell):
    deployment = Deployment(EXPERTS, "h200", engine="trtllm", max_model_len=200_000, **WIDE)
    (command,) = launch_for(deployment).commands
    ran = shell(command.command)
    assert (ran.words[0], ran["-np"], ran["-H"], ran["--tp_size"]) == ("mpirun", "16", "10.0.0.9:8,10.0.0.7:8", "16")
    assert ran.env[ran["-x"]] == "1"
    with pytest.raises(InferplanError, match="by MPI"):
        kubernetes(deployment, launch_for(deployment))


def test_nothing_starts_without_its_address(shell):
    launch = launch_for(Deployment(EXPERTS, "h200", **WIDE_POOLS))
    for text in (launch.line, *(each.command for each in launch.commands)):
        with pytest.raises(subprocess.CalledProcessError):
            shell(text, {})
    assert launch.line.splitlines()[1::2] == [each.command for each in launch.commands]
    assert launch.line.splitlines()[0] == "# Prefill, node 1 of 2, on machines 1 and 3"


def test_a_path_that_looks_like_a_variable_stays_text(shell):
    model = replace(load_model(DENSE), name="own", hub_id=None, source='/data/${ADDRESS} "$(id)"')
    deployment = Deployment(model, "h200", tp=8, pp=2)
    assert by_role(shell, deployment)["replica"]["serve"] == model.source
    engine = pods(kubernetes(deployment, launch_for(deployment)).text)[0]["containers"][0]
    assert as_kubernetes_runs(engine, ADDRESS="x", id="y")[2] == '/models/${ADDRESS} "$(id)"'


def test_only_prefill_servers_keep_a_cache_in_ram(shell):
    vllm, sglang, trtllm = (
        by_role(shell, Deployment(DENSE, "h200", engine=engine, ram_cache_gib=64, **SHARING)) for engine in ENGINES
    )
    # The flag for offloading would take NIXL's place.
    assert not any(each["--kv-offloading-size"] for each in vllm.values())
    nixl, ram = json.loads(vllm["prefill"]["--kv-transfer-config"])["kv_connector_extra_config"]["connectors"]
    assert (nixl["kv_role"], ram["kv_connector_extra_config"]) == ("kv_producer", {"cpu_bytes_to_use": 2**36})
    assert json.loads(vllm["decode"]["--kv-transfer-config"]) == {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_consumer",
    }
    # 64 GiB over two GPUs is 34.4 GB each.
    assert (sglang["prefill"]["--hicache-size"], sglang["decode"]["--hicache-size"]) == ("35", None)
    assert ["--disable-radix-cache" in sglang[role].words for role in ("prefill", "decode")] == [False, True]
    assert trtllm["prefill"].files["trtllm-prefill.yaml"]["kv_cache_config"]["host_cache_size"] == 2**35
    assert trtllm["decode"].files["trtllm-decode.yaml"] == {"cache_transceiver_config": {"backend": "NIXL"}}


def test_both_pools_take_the_same_context(shell):
    alone = [by_role(shell, Deployment(DENSE, "h100", tp=tp))["replica"]["--max-model-len"] for tp in (2, 4)]
    pools = by_role(shell, Deployment(DENSE, "h100", **SHARING))
    assert int(alone[0]) < int(alone[1])
    assert pools["prefill"]["--max-model-len"] == pools["decode"]["--max-model-len"] == alone[0]


def test_each_role_gets_its_mode_of_deepep_and_a_batch_that_fits_its_buffers(shell):
    drafting = {"speculative": "mtp", "speculative_tokens": 2, "max_num_seqs": 100}
    vllm, sglang = (
        by_role(shell, Deployment(EXPERTS, "h200", engine=e, **WIDE_POOLS, **drafting)) for e in ENGINES[:2]
    )
    assert [vllm[r]["--all2all-backend"] for r in ("prefill", "decode")] == [
        "deepep_high_throughput",
        "deepep_low_latency",
    ]
    assert [sglang[role]["--deepep-mode"] for role in ("prefill", "decode")] == ["normal", "low_latency"]
    # A hundred rounds of three tokens.
    assert (vllm["decode"]["--max-num-seqs"], vllm["decode"]["--max-num-batched-tokens"]) == ("100", "512")
    assert sglang["decode"].env["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] == "512"
    assert sglang["decode"]["--max-running-requests"] == "1600"


@pytest.mark.parametrize(
    ("hardware", "library", "warned"),
    [("h200", "deepep", False), ("mi300x", "mori", False), ("p5e.48xlarge", None, True), ("a3-megagpu-8g", None, True)],
)
def test_an_all_to_all_library_is_named_only_on_a_network_that_it_runs_on(shell, hardware, library, warned):
    deployment = Deployment(EXPERTS, hardware, engine="sglang", **WIDE)
    assert by_role(shell, deployment)["replica"]["--moe-a2a-backend"] == library
    assert any("every token to every machine" in note for note in launch_for(deployment).notes) == warned


def test_the_kv_cache_takes_the_transport_of_the_link_that_it_crosses(shell):
    def decode(hardware, engine, model=DENSE, **changes):
        return by_role(shell, Deployment(model, hardware, engine=engine, **SHARING | changes))["decode"]

    assert "LIBFABRIC" in decode("p5e.48xlarge", "vllm")["--kv-transfer-config"]
    assert "LIBFABRIC" not in decode("p5e.48xlarge", "vllm", prefill_replicas=2)["--kv-transfer-config"]
    assert decode("p5e.48xlarge", "sglang").env["MOONCAKE_PROTOCOL"] == "efa"
    assert decode("p5e.48xlarge", "trtllm").env["TRTLLM_NIXL_KVCACHE_BACKEND"] == "LIBFABRIC"
    assert decode("g6e.48xlarge", "sglang")["--disaggregation-transfer-backend"] == "mooncake_tcp"
    assert decode("gb200", "vllm").env["UCX_CUDA_IPC_ENABLE_MNNVL"] == "y"
    assert decode("h200", "vllm", "qwen3.8-27b").env["VLLM_SSM_CONV_STATE_LAYOUT"] == "DS"


def test_sglangs_prefill_pipeline_drafts_without_the_variable_that_pools_refuse(shell):
    deployment = Deployment(
        EXPERTS, "h200", engine="sglang", tp=8, speculative="mtp", prefill_replicas=1, prefill_tp=8, prefill_pp=2
    )
    assert "SGLANG_ENABLE_PP_SPEC" not in by_role(shell, deployment)["prefill"].env


def test_a_cache_aware_router_picks_among_attention_ranks_or_says_that_it_cannot(shell):
    deployment = Deployment(EXPERTS, "h200", router="cache-aware", **WIDE_POOLS)
    assert by_role(shell, deployment)["router"]["--intra-node-data-parallel-size"] == "16"
    sglang = by_role(shell, deployment.replace(engine="sglang"))
    assert "--dp-aware" in sglang["router"].words
    assert sglang["prefill"]["--load-balance-method"] == "round_robin"
    for unable in (deployment.replace(prefill_attention_dp=8, prefill_ep=8), deployment.replace(engine="trtllm")):
        assert by_role(shell, unable)["router"]["--intra-node-data-parallel-size"] is None
        assert any("fewer cache hits" in note for note in launch_for(unable).notes)
    cluster, machine = files_for(Deployment(EXPERTS, "8xh200", tp=1, attention_dp=8, ep=8, router="cache-aware"))
    for words in (pods(cluster)[-1]["containers"][0]["args"], yaml.safe_load(machine)["services"]["router"]["command"]):
        assert words[words.index("--intra-node-data-parallel-size") + 1] == "8"


def test_pools_on_different_hardware_get_different_machines():
    deployment = Deployment(DENSE, "h200", prefill_hardware="h100", tp=2, prefill_tp=4, prefill_replicas=3)
    placed = [(each.role, each.machines) for each in launch_for(deployment).commands]
    assert placed == [("prefill", (1, 2)), ("prefill", (1,)), ("decode", (3,)), ("router", ())]


def test_a_huge_fleet_is_started_in_groups():
    launch = launch_for(Deployment(DENSE, "h200", tp=8, replicas=100_000, prefill_replicas=300_000))
    (groups,) = (
        int(found[1].replace(",", "")) for note in launch.notes if (found := re.search(r"Run ([\d,]+) such", note))
    )
    prefill, decode, _ = (len(each.machines) * groups for each in launch.commands)
    assert 300_000 <= prefill < 303_000
    assert 100_000 <= decode < 101_000


def test_the_terminal_shows_each_command_under_where_it_runs():
    out = run("estimate kimi-k2 --on p5.48xlarge --tp 8 --pp 2").out
    assert re.search(r"Replica, node 2 of 2, on machine 2\n +vllm serve .* --node-rank 1 ", out)


def test_a_plan_counts_its_commands_at_first_and_lists_them_on_request(tmp_path):
    asked = "plan llama-3.1-8b --on 4xh100 --rate 2 --input 500 --output 20 --tier async --top 1 --disaggregate"
    listed = run(f"{asked} --json").json["options"][0]["launch_commands"]
    assert {each["role"] for each in listed} == {"prefill", "decode", "router"}
    short, full = run(asked, "--compose", str(tmp_path / "c.yaml")).out, run(f"{asked} --all").out
    assert f"takes {len(listed)} commands" in short
    assert all(each["command"] in full and each["command"] not in short for each in listed)
    assert len(yaml.safe_load((tmp_path / "c.yaml").read_text(encoding="utf-8"))["services"]) == len(listed)


# The files


def cluster_for(deployment):
    return kubernetes(deployment, launch_for(deployment)).text


def test_a_replica_that_spans_machines_is_a_leader_and_workers():
    cluster = cluster_for(Deployment("kimi-k2", "p5.48xlarge", tp=8, pp=3, replicas=2))
    (group,) = objects(cluster, "LeaderWorkerSet")
    assert (group["spec"]["replicas"], group["spec"]["leaderWorkerTemplate"]["size"]) == (2, 3)
    leader, worker, _ = (pod["containers"][0] for pod in pods(cluster))
    words = " ".join(as_kubernetes_runs(worker, LWS_LEADER_ADDRESS="first", LWS_WORKER_INDEX="2"))
    assert "--nnodes 3 --node-rank 2 --master-addr first --headless" in words
    assert ("readinessProbe" in leader, "readinessProbe" in worker) == (True, False)
    for engine in (leader, worker):
        assert engine["resources"]["limits"] == {"nvidia.com/gpu": 8, "vpc.amazonaws.com/efa": 32}
    # Only leaders get requests, and the service that LeaderWorkerSet makes has a name of its own.
    labels = [each["metadata"]["labels"] for each in templates(cluster)]
    assert [labels.index(each["spec"]["selector"]) for each in objects(cluster, "Service")] == [0, 2]
    assert group["metadata"]["name"] not in [each["metadata"]["name"] for each in objects(cluster, "Service")]


@pytest.mark.parametrize("engine", ENGINES)
def test_the_router_names_every_pod_of_each_pool(engine):
    cluster = cluster_for(Deployment(DENSE, "p5en.48xlarge", engine=engine, **SHARING))
    headless = {each["metadata"]["name"] for each in objects(cluster, "Service") if "clusterIP" in each["spec"]}
    pools = {each["metadata"]["name"]: each["spec"] for each in objects(cluster, "StatefulSet")}
    assert {spec["serviceName"] for spec in pools.values()} == headless
    names = [
        f"{name}-{at}.{spec['serviceName']}:8000" for name, spec in pools.items() for at in range(spec["replicas"])
    ]
    assert re.findall(r"[\w-]+-\d+\.[\w-]+:8000", cluster) == names
    # A quarter and a half of the machine's 16 cards.
    shares = [pod["containers"][0]["resources"]["limits"] for pod in pods(cluster)[:2]]
    assert [(each["nvidia.com/gpu"], each["vpc.amazonaws.com/efa"]) for each in shares] == [(2, 4), (4, 8)]
    assert len(names) == 5


def test_every_variable_that_a_pod_uses_is_set_before_it():
    for engine, settings in product(ENGINES[:2], (SHARING, WIDE_POOLS)):
        for pod in pods(cluster_for(Deployment(EXPERTS, "h200", engine=engine, **settings))):
            (container,) = pod["containers"]
            known = {"LWS_LEADER_ADDRESS", "LWS_WORKER_INDEX"} if settings is WIDE_POOLS else set()
            for each in [*container.get("env", []), {"name": "", "value": " ".join(container["args"])}]:
                assert set(re.findall(r"\$[({](\w+)", each.get("value", ""))) <= known
                known.add(each["name"])


@pytest.mark.parametrize("engine", ENGINES[:2])
def test_compose_starts_pools_on_one_machine_with_the_printed_commands(shell, engine):
    deployment = Deployment(DENSE, "8xh200", engine=engine, **SHARING | {"prefill_replicas": 2})
    *services, router = yaml.safe_load(files_for(deployment)[1])["services"].values()
    *printed, front = (shell(each.command, {}) for each in launch_for(deployment).commands)
    for service, ran in zip(services, printed, strict=True):
        assert as_compose_runs(service) == ran.words
        assert service["environment"]["CUDA_VISIBLE_DEVICES"] == ran.env["CUDA_VISIBLE_DEVICES"]
        assert f":{ran['--port']}/health" in service["healthcheck"]["test"][-1]
        assert (ran["--host"], service["network_mode"]) == ("127.0.0.1", "host")
    words = as_compose_runs(router)
    assert words[words.index("--host") + 1] == "127.0.0.1"
    assert words[words.index("--prefill") :] == front.words[front.words.index("--prefill") :]


@pytest.mark.parametrize("settings", [SHARING, {"tp": 8, "pp": 2}])
def test_compose_refuses_what_needs_several_machines(settings):
    deployment = Deployment(DENSE, "h200", **settings)
    with pytest.raises(InferplanError, match=r"Compose starts one machine.*use the Kubernetes file"):
        compose(deployment, launch_for(deployment))
