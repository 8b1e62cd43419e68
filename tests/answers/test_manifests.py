"""The Kubernetes and Compose files: what they say, what the validators think, and how their routers behave."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

import pytest
import yaml
from command_line import run
from deployed import (
    LOOPBACK,
    as_compose_runs,
    as_kubernetes_runs,
    chat,
    connect,
    files_for,
    free_port,
    interpolated,
    launch_for,
    objects,
    pods,
    running,
    stand_ins,
    templates,
    wait_for_replicas,
)

from inferplan import SLO, Deployment, InferplanError, Workload, load_model, plan
from inferplan.answers.cold_start import cold_start_s
from inferplan.answers.manifests.kubernetes import kubernetes

MODEL = "llama-3.1-8b"
LISTENING = ["--host", "0.0.0.0", "--port", "8000"]
PLAN = f"plan {MODEL} --rate 1 --input 200 --output 20 --tier async --top 1 --weights bf16 --kv bf16"
ODD_NAMES = ["$HOME $(PATH) ${X:-y} $$", "a: #b 'c' \"d\"", "1e3", "y", "x\nkind: Pod", "模型", "A_b." * 30]
DNS_LABEL = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")


def named(name, folder="/data"):
    return replace(load_model(MODEL), name=name, hub_id=None, source=f"{folder}/{name}")


@cache
def samples():
    deployments = [
        Deployment(MODEL, "g6e.xlarge"),
        Deployment(MODEL, "g6e.12xlarge", tp=2, replicas=2, router="round-robin"),
        Deployment(MODEL, "g6e.12xlarge", tp=1, replicas=7, router="cache-aware", engine="sglang"),
        Deployment(MODEL, "8xmi300x", tp=2, replicas=4, router="cache-aware"),
        Deployment(MODEL, "h100", replicas=3, engine="trtllm", kv="fp8", router="random"),
        Deployment(MODEL, "rtx-4090", engine="llama.cpp"),
        Deployment(MODEL, "arc-pro-b60", engine="vllm"),
        Deployment(MODEL, "gaudi3"),
        Deployment(MODEL, "cpu-genoa", engine="llama.cpp"),
        *(Deployment(named(name), "g6e.12xlarge", tp=1, replicas=2) for name in ODD_NAMES),
    ]
    return [files_for(each) for each in deployments]


@cache
def pooled_samples():
    pools = {"tp": 2, "replicas": 2, "prefill_tp": 1, "prefill_replicas": 2, "router": "cache-aware"}
    deployments = [Deployment(MODEL, "p5.48xlarge", engine=engine, **pools) for engine in ("vllm", "sglang", "trtllm")]
    return [files_for(each) for each in (*deployments, Deployment(named(ODD_NAMES[-1]), "8xmi300x", **pools))]


def spanning_sample():
    """With each LeaderWorkerSet's pods as objects of Kubernetes' own, since the validator lacks its schema."""
    deployment = Deployment("kimi-k2", "p5.48xlarge", tp=16, prefill_replicas=1, prefill_tp=8, prefill_pp=2)
    text = kubernetes(deployment, launch_for(deployment)).text
    own = [each for each in yaml.safe_load_all(text) if each["kind"] != "LeaderWorkerSet"]
    kind = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}}
    return yaml.safe_dump_all([*own, *(kind | {"template": each} for each in templates(text))])


def services(text):
    return yaml.safe_load(text)["services"]


def test_a_plans_files_start_the_command_that_it_prints(tmp_path):
    result = plan(MODEL, Workload(500, 100, rate=25), SLO.tier("realtime"), hardware="g6.12xlarge", top=1)
    option = result.options[0]
    option.write_kubernetes(tmp_path / "k.yaml")
    option.write_compose(tmp_path / "c.yaml")
    cluster, machine = ((tmp_path / name).read_text(encoding="utf-8") for name in ("k.yaml", "c.yaml"))
    words = [*shlex.split(option.launch_command), *LISTENING]
    assert as_kubernetes_runs(pods(cluster)[0]["containers"][0]) == words
    assert as_compose_runs(services(machine)["replica-1"]) == words
    assert objects(cluster, "Deployment")[0]["spec"]["replicas"] == option.deployment.replicas > 1
    assert pods(cluster)[0]["nodeSelector"] == {"node.kubernetes.io/instance-type": "g6.12xlarge"}
    balance = {"round-robin": "roundrobin", "least-loaded": "leastconn"}[option.deployment.router]
    assert f"balance {balance}" in cluster
    assert f"balance {balance}" in machine


@pytest.mark.parametrize(
    ("hardware", "settings", "image"),
    [
        ("h100", {"engine_version": "0.24"}, "vllm/vllm-openai:v0.24.0"),
        ("h100", {"engine_version": "v0.8.5.post1"}, "vllm/vllm-openai:v0.8.5.post1"),
        ("mi300x", {"engine_version": "0.30.1"}, "vllm/vllm-openai-rocm:v0.30.1"),
        ("mi355x", {"engine": "sglang", "engine_version": "0.5.23"}, "lmsysorg/sglang:v0.5.23-rocm10-mi35x"),
        ("h100", {"engine": "trtllm", "engine_version": "1.2.1"}, "nvcr.io/nvidia/tensorrt-llm/release:1.2.1"),
        ("l4", {"engine": "llama.cpp", "engine_version": "b9843"}, "ghcr.io/ggml-org/llama.cpp:server-cuda-b9843"),
        ("mi300x", {"engine_version": "0.10"}, "example.invalid/vllm-rocm:0.10.0"),
    ],
)
def test_the_image_is_of_the_release_and_the_gpu(hardware, settings, image):
    cluster, machine = files_for(Deployment(MODEL, hardware, **settings))
    assert pods(cluster)[0]["containers"][0]["image"] == services(machine)["replica-1"]["image"] == image
    assert ("put yours in place" in cluster) == image.startswith("example")


def test_weights_that_the_image_cannot_load_are_said_to_be():
    assert "The image lacks vllm-bnb-plugin" in files_for(Deployment(MODEL, "h100", weights="bnb-4bit"))[1]


def test_each_replica_gets_gpus_of_its_own():
    cluster, machine = files_for(Deployment(MODEL, "g6e.12xlarge", tp=2, replicas=2))
    assert pods(cluster)[0]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 2}
    reserved = [services(machine)[f"replica-{n}"]["deploy"]["resources"]["reservations"] for n in (1, 2)]
    assert [each["devices"][0]["device_ids"] for each in reserved] == [["0", "1"], ["2", "3"]]

    cluster, machine = files_for(Deployment(MODEL, "8xmi300x", tp=4, replicas=2))
    assert pods(cluster)[0]["containers"][0]["resources"]["limits"] == {"amd.com/gpu": 4}
    second = services(machine)["replica-2"]
    assert (second["environment"]["HIP_VISIBLE_DEVICES"], second["devices"]) == ("4,5,6,7", ["/dev/kfd", "/dev/dri"])


def test_the_start_up_probe_outlasts_the_weights():
    # 70.55 billion weights of 2 bytes are 131.4 GiB: 75 s of imports, 3.4 s a GiB and 73 s of warm-up.
    deployment = Deployment("llama-3.3-70b", "h200", tp=2)
    assert cold_start_s(deployment) == pytest.approx(595, abs=1)
    cluster, machine = files_for(deployment)
    (engine,) = pods(cluster)[0]["containers"]
    probe = engine["startupProbe"]
    # At 18 s a GiB and with a warm-up of 867 s it takes 3,307 s, which is in the 56th minute.
    assert probe["periodSeconds"] * probe["failureThreshold"] == 56 * 60
    assert objects(cluster, "Deployment")[0]["spec"]["progressDeadlineSeconds"] > 56 * 60
    assert services(machine)["replica-1"]["healthcheck"]["start_period"] == "3360s"
    assert engine["resources"]["requests"]["ephemeral-storage"] == "132Gi"


def test_weights_that_are_quantized_on_loading_are_read_whole():
    deployment = Deployment(replace(load_model(MODEL), name="own", hub_id="me/own", source="me/own"), "h100")
    assert cold_start_s(deployment.replace(weights="fp8")) == cold_start_s(deployment)
    assert cold_start_s(deployment.replace(weights="int4")) < cold_start_s(deployment) - 30


def test_the_token_comes_from_a_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_do_not_write")
    cluster, machine = files_for(Deployment(MODEL, "h100"))
    assert "hf_do_not_write" not in cluster + machine
    variable = pods(cluster)[0]["containers"][0]["env"][-1]
    assert (variable["name"], variable["valueFrom"]["secretKeyRef"]["name"]) == ("HF_TOKEN", "hf-token")
    assert yaml.safe_load(machine)["secrets"] == {"hf-token": {"environment": "HF_TOKEN"}}
    assert services(machine)["replica-1"]["environment"]["HF_TOKEN_PATH"] == "/run/secrets/hf-token"


def test_llama_server_fetches_a_gguf_from_the_hub():
    model = replace(load_model(f"{MODEL}-q4_k_m"), hub_id="me/own-GGUF", source="me/own-GGUF:Q4_K_M")
    replica = services(files_for(Deployment(model, "l4"))[1])["replica-1"]
    assert replica["command"][:2] == ["--hf-repo", "me/own-GGUF:Q4_K_M"]
    assert (replica["environment"], replica["volumes"][0]["type"]) == ({"HF_TOKEN": "${HF_TOKEN:-}"}, "volume")


def test_an_engines_own_file_is_mounted_where_its_command_looks():
    cluster, machine = files_for(Deployment(MODEL, "h100", engine="trtllm", kv="fp8"))
    assert "/etc/inferplan/trtllm.yaml" in pods(cluster)[0]["containers"][0]["args"]
    assert {"name": "config", "mountPath": "/etc/inferplan"} in pods(cluster)[0]["containers"][0]["volumeMounts"]
    assert services(machine)["replica-1"]["configs"][0]["target"] == "/etc/inferplan/trtllm.yaml"
    texts = objects(cluster, "ConfigMap")[0]["data"], yaml.safe_load(machine)["configs"]["trtllm.yaml"]
    for text in (texts[0]["trtllm.yaml"], texts[1]["content"]):
        assert yaml.safe_load(text)["kv_cache_config"]["dtype"] == "fp8"


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_and_paths_stay_text(name):
    cluster, machine = files_for(Deployment(named(name), "h100"))
    replica = services(machine)["replica-1"]
    assert as_kubernetes_runs(pods(cluster)[0]["containers"][0], PATH="/bin")[2] == f"/models/{name}"
    assert as_compose_runs(replica, HOME="/root")[2] == f"/models/{name}"
    assert interpolated(replica["volumes"][0]["source"], HOME="/root") == f"/data/{name}"
    assert [each["kind"] for each in yaml.safe_load_all(cluster)] == ["Deployment", "Service"]


def test_a_word_that_go_reads_as_another_type_is_quoted():
    assert 'name: "y"\n' in files_for(Deployment(named("y"), "h100"))[1]


def test_a_checkpoint_on_this_disk_is_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "tuned").mkdir()
    monkeypatch.chdir(tmp_path)
    cluster, machine = files_for(Deployment(named("tuned", "."), "h100"))
    assert services(machine)["replica-1"]["volumes"][0]["source"] == str(tmp_path / "tuned")
    assert "Create a volume claim named tuned-weights that holds tuned" in cluster
    assert "HF_TOKEN" not in cluster + machine


def test_compose_says_what_one_file_covers():
    machine = files_for(Deployment(MODEL, "g6e.12xlarge", tp=1, replicas=7, router="cache-aware"))[1]
    comment = " ".join(line.removeprefix("# ") for line in machine.splitlines() if line.startswith("#"))
    assert "starts 4 replicas on one machine. Run it on each of the 2 machines" in comment
    assert "That makes 8, where 7 would do" in comment
    *replicas, router = services(machine).values()
    published = [interpolated(each["ports"][0], ADDRESS="a").removesuffix(":8000") for each in replicas]
    reached = [word for word in as_compose_runs(router, MACHINE_1="a", MACHINE_2="b") if word.startswith("http://")]
    assert sorted(reached) == [f"http://{host}{address[1:]}" for host in "ab" for address in published]
    assert router["profiles"] == ["router"]


def test_no_port_is_open_to_the_network_unasked():
    for _, machine in samples():
        for port in (port for service in services(machine).values() for port in service.get("ports", ())):
            assert port.startswith(("${ADDRESS:-127.0.0.1}:", "${ADDRESS:?"))


# What the validators pass over


def test_names_are_legal_and_references_resolve():
    for cluster, _ in samples() + pooled_samples():
        everything = list(yaml.safe_load_all(cluster))
        known = [(each["kind"], each["metadata"]["name"]) for each in everything]
        assert len(set(known)) == len(known)
        assert all(DNS_LABEL.fullmatch(name) for _, name in known)
        for pod in pods(cluster):
            volumes = pod.get("volumes", [])
            (container,) = pod["containers"]
            assert [each["name"] for each in container.get("volumeMounts", [])] == [each["name"] for each in volumes]
            assert all(("ConfigMap", each["configMap"]["name"]) in known for each in volumes if "configMap" in each)
            if account := pod.get("serviceAccountName"):
                (binding,) = objects(cluster, "RoleBinding")
                assert {("ServiceAccount", account), ("Role", binding["roleRef"]["name"])} <= set(known)
                assert binding["subjects"][0]["name"] == account


def test_each_selector_finds_the_right_pods():
    def selected(selector):
        return [at for at, labels in enumerate(templates) if selector.items() <= labels.items()]

    for cluster, _ in samples():
        specs = [each["spec"] for each in objects(cluster, "Deployment")]
        templates = [spec["template"]["metadata"]["labels"] for spec in specs]
        assert [selected(spec["selector"]["matchLabels"]) for spec in specs] == [[at] for at in range(len(specs))]
        *headless, front = objects(cluster, "Service")
        assert len(specs) == 1 + (specs[0]["replicas"] > 1)
        assert selected(front["spec"]["selector"]) == [len(specs) - 1]
        if headless:
            assert selected(headless[0]["spec"]["selector"]) == [0]
            assert f'"{headless[0]["metadata"]["name"]}.${{NAMESPACE}}.svc.cluster.local:8000"' in cluster
        elif len(specs) > 1:
            words = as_kubernetes_runs(pods(cluster)[1]["containers"][0], NAMESPACE="mine")
            assert words[words.index("--service-discovery-namespace") + 1] == "mine"
            assert selected(dict(word.split("=") for word in words[words.index("--selector") + 1 :])) == [0]


# The validators, and real programs


def needed(found, what):
    if not found:
        required = os.environ.get("INFERPLAN_REQUIRE_VALIDATORS") == "1"
        (pytest.fail if required else pytest.skip)(f"{what} is not installed")
    return found


def validates(command, texts, folder):
    paths = [folder / f"{number}.yaml" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, encoding="utf-8")
    return subprocess.run([sys.executable, "-m", *command, *paths], capture_output=True, encoding="utf-8")


def test_the_kubernetes_schema_accepts_them(tmp_path):
    needed(importlib.util.find_spec("kubernetes_validate"), "kubernetes-validate")
    command, texts = ["kubernetes_validate", "--strict"], [cluster for cluster, _ in samples() + pooled_samples()]
    ran = validates(command, [*texts, spanning_sample()], tmp_path)
    assert (ran.returncode, "WARN" in ran.stdout) == (0, False), ran.stdout + ran.stderr
    assert validates(command, [texts[0].replace("startupProbe", "startUpProbe")], tmp_path).returncode


def test_the_compose_schema_accepts_them(tmp_path):
    needed(importlib.util.find_spec("check_jsonschema"), "check-jsonschema")
    command, texts = ["check_jsonschema", "--builtin-schema", "vendor.compose-spec"], [each for _, each in samples()]
    ran = validates(command, texts + [each for _, each in pooled_samples()], tmp_path)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert validates(command, [texts[0].replace("shm_size", "shm")], tmp_path).returncode


def test_compose_itself_reads_them_as_meant():
    program = os.environ.get("INFERPLAN_COMPOSE")
    if not program:
        pytest.skip("INFERPLAN_COMPOSE does not name docker-compose")

    def read(text):
        command = [program, "--file", "-", "--profile", "router", "config", "--format", "json"]
        variables = os.environ | {"ADDRESS": LOOPBACK, "HF_TOKEN": ""}
        return subprocess.run(command, input=text, env=variables, capture_output=True, encoding="utf-8")

    for _, machine in samples() + pooled_samples():
        ran = read(machine)
        assert (ran.returncode, ran.stderr) == (0, "")
        # It prints a dollar doubled, as it read it.
        name, first = next(iter(services(machine).items()))
        assert json.loads(ran.stdout)["services"][name]["command"] == first["command"]
    assert read(samples()[0][1].replace("source: weights", "source: other")).returncode


@contextmanager
def name_server(name, addresses):
    """Answers for one name, as a cluster's DNS does for a headless service."""
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0\0\1\0\1"
    records = [struct.pack("!HHHIH", 0xC00C, 1, 1, 5, 4) + socket.inet_aton(address) for address in addresses]

    def serve():
        with suppress(OSError):
            while True:
                query, client = server.recvfrom(512)
                answers = records if query[12:].startswith(question) else []
                header = query[:2] + struct.pack("!5H", 0x8180, 1, len(answers), 0, 0)
                server.sendto(header + query[12 : query.index(b"\0", 12) + 5] + b"".join(answers), client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((LOOPBACK, 0))
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


@contextmanager
def haproxy(config, count, folder):
    program = needed(
        sys.platform == "linux" and shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin"), "haproxy"
    )
    port = free_port()
    # Without root it may not raise its limit on open files.
    config = config.replace("bind :8000", f"bind {LOOPBACK}:{port}").replace("maxconn 32768", "maxconn 100")
    (folder / "haproxy.cfg").write_text(config, encoding="utf-8")
    with running([program, "-db", "-f", folder / "haproxy.cfg"], env={"NAMESPACE": "mine"}):
        wait_for_replicas(port, count)
        yield port


@pytest.mark.parametrize("rule", ["round-robin", "least-loaded"])
def test_the_clusters_router_finds_the_replicas_and_keeps_its_rule(rule, tmp_path):
    needed(sys.platform == "linux", "haproxy")
    cluster = files_for(Deployment(MODEL, "h100", replicas=3, router=rule))[0]
    hosts, their_port = ["127.0.0.2", "127.0.0.3", "127.0.0.4"], free_port()
    with (
        stand_ins([(host, their_port) for host in hosts]),
        name_server("llama-3-1-8b-replicas.mine.svc.cluster.local", hosts) as dns_port,
    ):
        config = objects(cluster, "ConfigMap")[0]["data"]["haproxy.cfg"].replace(':8000"', f':{their_port}"')
        with haproxy(config.replace("parse-resolv-conf", f"nameserver own {LOOPBACK}:{dns_port}"), 3, tmp_path) as port:
            held, kept_alive = connect(port), connect(port)
            busy = chat(held, hold=True)
            shares = Counter(chat(kept_alive) for _ in range(12))
    assert shares == ({0: 4, 1: 4, 2: 4} if rule == "round-robin" else dict.fromkeys({0, 1, 2} - {busy}, 6))


def test_the_compose_router_reaches_every_machine(tmp_path):
    needed(sys.platform == "linux", "haproxy")
    machine = files_for(Deployment(MODEL, "g6e.xlarge", replicas=2, router="random"))[1]
    config = interpolated(
        yaml.safe_load(machine)["configs"]["router"]["content"], MACHINE_1="127.0.0.2", MACHINE_2="127.0.0.3"
    )
    their_port = free_port()
    with (
        stand_ins([("127.0.0.2", their_port), ("127.0.0.3", their_port)]),
        haproxy(config.replace(":8001", f":{their_port}"), 2, tmp_path) as port,
    ):
        assert {chat(connect(port)) for _ in range(40)} == {0, 1}


# The command


def test_the_command_writes_both(tmp_path):
    ran = run(f"{PLAN} --on g6e.xlarge --json --kubernetes", tmp_path / "k.yaml", "--compose", tmp_path / "c.yaml")
    assert (ran.status, ran.err.count("Wrote")) == (0, 2)
    words = [*shlex.split(ran.json["options"][0]["launch_command"]), *LISTENING]
    assert as_kubernetes_runs(pods((tmp_path / "k.yaml").read_text())[0]["containers"][0]) == words
    assert as_compose_runs(services((tmp_path / "c.yaml").read_text())["replica-1"]) == words


@pytest.mark.parametrize(
    ("flags", "status", "said"),
    [
        (f"{PLAN} --on g6e.xlarge --budget-usd 1", 1, "the plan has no option to deploy"),
        (f"{PLAN.replace('async', 'all')} --on g6e.xlarge", 2, "name one tier"),
        (f"plan {MODEL} --users 1 --tier batch --on m4-max --purchase-usd 4000", 2, "cannot use a Mac's GPU"),
    ],
)
def test_what_cannot_be_deployed_leaves_the_files_alone(tmp_path, flags, status, said):
    earlier = samples()[0][0]
    (tmp_path / "k.yaml").write_text(earlier)
    ran = run(f"{flags} --kubernetes", tmp_path / "k.yaml", "--compose", tmp_path / "c.yaml")
    assert (ran.status, ran.err.count("\n"), said in ran.err) == (status, 1, True)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("k.yaml", earlier)]


def test_a_file_never_replaces_another_or_the_trace(tmp_path):
    ran = run(f"{PLAN} --on g6e.xlarge --kubernetes", tmp_path / "same", "--compose", tmp_path / "same")
    assert (ran.status, "would replace" in ran.err) == (2, True)
    (tmp_path / "log.csv").write_text("time_s,input_tokens,output_tokens\n0,100,10\n5,100,10\n9,100,10\n")
    result = plan(MODEL, Workload.from_trace(tmp_path / "log.csv"), SLO.tier("async"), hardware="g6e.xlarge", top=1)
    with pytest.raises(InferplanError, match="would replace"):
        result.options[0].write_compose(tmp_path / "log.csv")


@pytest.mark.parametrize("kind", ["kubernetes", "compose"])
def test_only_a_file_of_ours_is_replaced(tmp_path, kind):
    path, own = tmp_path / "compose.yaml", "# My app\nservices: {db: {image: postgres}}\n"
    path.write_text(own)
    ran = run(f"{PLAN} --on g6e.xlarge --{kind}", path)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    option = plan(MODEL, Workload(200, 20, rate=1), SLO.tier("async"), hardware="g6e.xlarge").options[0]
    with pytest.raises(InferplanError, match="so it is kept"):
        getattr(option, f"write_{kind}")(path)
    assert path.read_text() == own
    # The opening comment wraps at a different word for each length of name.
    for length in range(30, 70, 3):
        path.write_text(files_for(Deployment(named("m" * length), "g6e.xlarge"))[0])
        getattr(option, f"write_{kind}")(path)
        assert path.read_text().startswith(f"# {MODEL}")


def test_composes_replicas_share_one_command():
    machine = files_for(Deployment(MODEL, "g6e.12xlarge", tp=1, replicas=4))[1]
    assert machine.count("--max-model-len") == 1
    assert "--max-model-len" in services(machine)["replica-4"]["command"]
