"""A drafter's checkpoint reaches the container: mounted if it is on this disk, and downloaded if not."""

import json
from dataclasses import replace

import pytest
import yaml
from command_line import run
from deployed import as_compose_runs, as_kubernetes_runs, files_for, objects, pods

from inferplan import Deployment, load_model

MODEL, DRAFT = "llama-3.1-8b", "llama-3.2-1b"


def on_disk(name, source):
    return replace(load_model(name), hub_id=None, source=source)


def parts(deployment):
    kubernetes, compose = files_for(deployment)
    return pods(kubernetes)[0], yaml.safe_load(compose)["services"]["replica-1"], kubernetes, compose


def named_drafter(words, config):
    if config:
        return json.loads(config)["speculative_config"]["speculative_model_dir"]
    if "--speculative-config" in words:
        return json.loads(words[words.index("--speculative-config") + 1])["model"]
    return words[words.index("--speculative-draft-model-path") + 1]


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_a_local_drafter_is_mounted_where_the_command_looks_for_it(engine):
    model, draft = on_disk(MODEL, "/big/checkpoint"), on_disk(DRAFT, "/small/checkpoint")
    pod, service, kubernetes, compose = parts(
        Deployment(model, "h100", engine=engine, speculative="draft", draft_model=draft)
    )
    mounts = {mount["source"]: mount["target"] for mount in service["volumes"]}
    assert len(set(mounts.values())) == 2
    config = yaml.safe_load(compose).get("configs", {}).get("trtllm.yaml", {}).get("content")
    assert named_drafter(as_compose_runs(service), config) == mounts["/small/checkpoint"]
    assert mounts["/big/checkpoint"] in as_compose_runs(service)

    (container,) = pod["containers"]
    config = next((each["data"]["trtllm.yaml"] for each in objects(kubernetes, "ConfigMap")), None)
    folder = named_drafter(as_kubernetes_runs(container), config).removesuffix("/checkpoint")
    (volume,) = (mount["name"] for mount in container["volumeMounts"] if mount["mountPath"] == folder)
    (claim,) = (each["persistentVolumeClaim"]["claimName"] for each in pod["volumes"] if each["name"] == volume)
    assert f"Create a volume claim named {claim} that holds checkpoint" in kubernetes


def test_a_gguf_that_is_yet_to_be_made_is_looked_for_beside_the_file():
    _, service, _, compose = parts(
        Deployment(MODEL, "rtx-4090", engine="llama.cpp", speculative="draft", draft_model=DRAFT)
    )
    words = as_compose_runs(service)
    (mount,) = (each for each in service["volumes"] if each["target"] == words[words.index("--model-draft") + 1])
    assert f"Compose looks for {mount['source'].removeprefix('./')} in" in compose


def test_a_drafter_from_the_hub_gets_the_token_and_room_even_if_the_model_is_local():
    pod, service, _, _ = parts(Deployment(on_disk(MODEL, "/big/model"), "h100", speculative="draft", draft_model=DRAFT))
    (container,) = pod["containers"]
    assert "HF_TOKEN" in [variable["name"] for variable in container["env"]]
    assert container["resources"]["requests"]["ephemeral-storage"] == "3Gi"  # 1.24 billion weights of 2 bytes
    assert "/root/.cache/huggingface" in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert service["secrets"] == ["hf-token"]
    assert [mount["type"] for mount in service["volumes"]] == ["volume", "bind"]


def test_a_folder_that_is_named_like_a_setting_replaces_only_itself():
    words = as_compose_runs(parts(Deployment(on_disk(MODEL, "fp8"), "h100", kv="fp8"))[1])
    assert (words[2], words[words.index("--kv-cache-dtype") + 1]) == ("/models/fp8", "fp8")


@pytest.mark.parametrize("flag", ["--compose", "--kubernetes", "--csv", "--html"])
def test_a_dash_is_not_taken_for_the_name_of_a_file(flag, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = run(f"plan {MODEL} --rate 1 --on g6.xlarge {flag} -")
    assert (ran.status, ran.out) == (2, "")
    assert f"{flag} takes a file" in ran.err
    assert not list(tmp_path.iterdir())
