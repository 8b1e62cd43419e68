"""Reading launch commands: what each flag means, what is refused, and what is never shown again."""

import json
import pickle
import random
import shlex

import pytest
from command_line import run
from command_samples import LLAMA, SECRETS, SGLANG, VLLM, command_of, predictions, random_deployment, random_fleet

from inferplan import Deployment, InferplanError, estimate
from inferplan.answers.launch.edited import own_launch
from inferplan.cli import vllm_flags
from inferplan.engines.command import parse_command
from inferplan.engines.command.flags import flag_table
from inferplan.physics import start
from inferplan.settings import DEPLOYMENT

SERVE = "vllm serve Qwen/Qwen3-8B"
LAUNCH = "sglang serve --model-path Qwen/Qwen3-8B"
SERVER = "llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf"
PRODUCER = """--kv-transfer-config '{"kv_connector": "NixlConnector", "kv_role": "kv_producer"}'"""
CONSUMER = PRODUCER.replace("producer", "consumer")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


def read(text, hardware="2xh100", **own):
    return Deployment.from_command(text, hardware, **own)


def has(deployment, **wanted):
    assert {key: getattr(deployment, key) for key in wanted} == wanted


def warned(deployment):
    return " ".join(deployment.warnings)


def after(text, hardware="8xh100", **changes):
    return own_launch(start(read(text, hardware).replace(**changes), longest_input=100, longest_tokens=200))[0]


def test_a_script_that_starts_vllm():
    deployment = read(VLLM)
    has(deployment, engine="vllm", tp=2, replicas=1, max_model_len=32768, memory_fraction=0.85, max_num_seqs=64)
    has(deployment, kv="fp8", weights="bf16", speculative="ngram", speculative_tokens=4)
    assert deployment.model.name == "qwen3-32b"
    assert "--enforce-eager may change speed" in warned(deployment)


def test_sglang_in_a_container_counts_its_limits_over_the_ranks():
    deployment = read(SGLANG)
    has(deployment, engine="sglang", engine_version="0.5.9", tp=1, attention_dp=2, replicas=1, reuse="off")
    has(deployment, max_batched_tokens=2048, max_num_seqs=32, memory_fraction=0.8)
    assert not deployment.origin.warnings


def test_llama_server_divides_its_context_among_its_slots():
    deployment = read(LLAMA, "rtx-4090")
    has(deployment, engine="llama.cpp", weights="q5_k_m", kv="q8_0", kv_tokens=16384, max_model_len=8192)
    has(deployment, max_num_seqs=2, gpu_layers=None, flash_attention=True, ram_cache_gib=8)
    assert "taken by its name as qwen3-8b in q5_k_m" in warned(deployment)


@pytest.mark.parametrize(
    "text",
    [
        f"{SERVE} --tensor-parallel-size=2 --max_num_seqs 8",
        f"{SERVE} --tensor-parallel 2 --max-num-seqs 99 --max-num-seqs 8",
        "vllm serve --trust-remote-code -tp 2 --port 1 Qwen/Qwen3-8B --max-num-seqs 8",
        "python3 -u -m vllm.entrypoints.openai.api_server --served-model-name a b "
        "--model Qwen/Qwen3-8B -tp 2 --max-num-seqs 8",
        f"sudo -E env A=1 numactl -N 0 uv run /opt/bin/{SERVE} -tp 2 --max-num-seqs 8 2>&1 | tee log",
        f"cd /srv && source bin/activate; {SERVE} -tp 2 --max-num-seqs 8 &\nsleep 5\nvllm bench serve --model x",
        f"\ufeff{SERVE} \\ \r\n  -tp 2 \\  # two cards\r\n  `# a remark` \\\r\n  --max-num-seqs 8\r\n",
        f"{SERVE} \\ -tp 2 \\ --max-num-seqs 8",
        f"```bash\n$ {SERVE}\u00a0-tp \u201c2\u201d \u2013max-num-seqs 8\n```",
        f"{SERVE} `\n -tp 2 ^\n --max-num-seqs 8",
        f"# {SERVE} -tp 4\n{SERVE} -tp 2 --max-num-seqs 8  # --max-num-seqs 9, but that's slow",
        "docker run -d --name vllm -p8000:8000 -v $(pwd)/a:/b --gpus '\"device=0,1\"' vllm/vllm-openai:latest "
        "Qwen/Qwen3-8B -tp 2 --max-num-seqs 8",
        "podman run --entrypoint vllm me/my-vllm:v9.9.9 serve Qwen/Qwen3-8B -tp 2 --max-num-seqs 8",
        f"docker run --rm some/image bash -lc 'pip install x && {SERVE} -tp 2 --max-num-seqs 8'",
        '["vllm", "serve", "Qwen/Qwen3-8B", "-tp", 2, "--max-num-seqs", "8"]',
    ],
)
def test_every_way_to_write_one_command(text):
    expected = Deployment("qwen3-8b", "2xh100", tp=2, max_num_seqs=8, max_model_len=40960)
    assert read(text) == expected
    assert not read(text).origin.warnings
    assert read(parse_command(text).line) == expected


def test_a_line_that_lost_its_backslash_is_read_with_a_warning():
    text = f"{SERVE} \\\n  # --enforce-eager \\\n  -tp 2"
    for deployment in (read(text), read(parse_command(text).text)):
        assert deployment.tp == 2
        assert "a shell would end the command there" in warned(deployment)


def test_an_absent_flag_is_the_engines_default():
    deployment = read(SERVE, "8xh100")
    has(deployment, tp=1, pp=1, replicas=8, max_model_len=40960, reuse="prefix")
    assert "taken to run 8 times" in warned(deployment)
    assert "taken to run" not in warned(read(SERVE, "8xh100", replicas=1))
    assert read("docker run vllm/vllm-openai:v0.6.3.post1 --model Qwen/Qwen3-8B").reuse == "off"
    has(read(f"{SERVER} -c 8192", "2xrtx-3090"), pp=2, max_model_len=8192, max_num_seqs=None)
    # The model's whole context does not fit beside it, so vLLM would not start.
    assert not estimate(read("vllm serve meta-llama/Llama-3.1-8B-Instruct", "l4")).fits
    assert estimate(read("vllm serve meta-llama/Llama-3.1-8B-Instruct --max-model-len auto", "l4")).fits
    assert estimate(read("sglang serve meta-llama/Llama-3.2-3B-Instruct --context-length 131072", "l4")).fits


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"{SERVE} --max-model-len 32k", {"max_model_len": 32000}),
        (f"{SERVE} -dp 2", {"replicas": 2, "attention_dp": 1}),
        ("vllm serve Qwen/Qwen3-30B-A3B -dp 2", {"replicas": 1, "attention_dp": 2, "ep": 1}),
        ("vllm serve Qwen/Qwen3-30B-A3B -dp 2 -ep", {"attention_dp": 2, "ep": 2}),
        (f"{SERVE} -q fp8 --dtype half", {"weights": "fp8"}),
        (f"{SERVE} --dtype half --kv-cache-dtype auto", {"weights": "fp16", "kv": "bf16"}),
        ("vllm serve Qwen/Qwen3-8B-AWQ -q awq_marlin --dtype half", {"weights": "awq"}),
        ("vllm serve /hf/hub/models--Qwen--Qwen3-8B-FP8/snapshots/0a1b", {"weights": "fp8"}),
        (f"{SERVE} --no-enable-prefix-caching --no-async-scheduling", {"reuse": "off", "async_scheduling": False}),
        # 36 layers of 8 heads of 128, keys and values, at 2 bytes: 147,456 bytes a token.
        (f"{SERVE} --kv-cache-memory-bytes 9G", {"kv_tokens": 65536}),
        (f"{SERVE} -sc.method ngram --speculative_config.num_speculative_tokens=2", {"speculative_tokens": 2}),
        (f"{SERVE} --speculative-model [ngram] --num_speculative_tokens 5", {"speculative": "ngram"}),
        (f"""{SERVE} -sc '{{"model": "Qwen/Qwen3-0.6B",\n "num_speculative_tokens": 5}}'""", {"speculative": "draft"}),
        (f"{LAUNCH} --dp 2", {"replicas": 2, "router": "round-robin"}),
        (f"{LAUNCH} --max-total-tokens 50000 --context-length 8200", {"kv_tokens": 50000, "max_model_len": 8192}),
        (f"{LAUNCH} --max-total-tokens 50000000", {"kv_tokens": None}),
        ("sglang serve Qwen/Qwen3.8-27B --speculative-algo NEXTN --speculative-num-steps 2", {"speculative_tokens": 2}),
        (f"{SERVER} -ngl 20 -fa off -sm none", {"gpu_layers": 20, "flash_attention": False, "pp": 1}),
        (f"{SERVER} -ot '.ffn_.*_exps.=CPU'", {"cpu_moe_layers": 48}),
        (f"LLAMA_ARG_CTX_SIZE=4096 LLAMA_ARG_N_PARALLEL=8 {SERVER} -np 2", {"max_model_len": 2048}),
        (r"C:\llama\llama-server.exe -m D:\gguf\Qwen_Qwen3-8B-UD-Q4_K_XL-00001-of-00002.gguf", {"weights": "q4_k_m"}),
        ("docker run ghcr.io/ggml-org/llama.cpp:server-cuda-b7000 -m /m/qwen3-8b.Q8_0.gguf", {"weights": "q8_0"}),
    ],
)
def test_what_flags_mean(text, wanted):
    has(read(text), **wanted)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"VLLM_ATTENTION_BACKEND=X {SERVE} --made-up 3 -O3", "--made-up, -O3 and VLLM_ATTENTION_BACKEND may"),
        (f"{SERVE} $EXTRA_FLAGS", "$EXTRA_FLAGS may"),
        (f"{SERVE} --spec-method eagle --spec-model a/b", "'eagle', which is not modelled"),
        (f"{SERVE} --spec-method mtp", "left out: qwen3-8b has no MTP head"),
        (f"{SERVE} -q compressed-tensors", "names no format"),
        (f"{LAUNCH} --speculative-algorithm EAGLE3 --speculative-eagle-topk 4", "a tree of drafts"),
        (f"{LAUNCH} --chunked-prefill-size -1", "prompts in one piece"),
        (f"{SERVER} -ctk q8_0", "both are taken as q8_0"),
        (f"{SERVER} -ot 'blk.1[0-9].*exps=CPU'", "--override-tensor"),
    ],
)
def test_what_is_not_modelled_gets_a_warning(text, words):
    assert words in warned(read(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no known server"),
        ("ollama serve", "starts ollama"),
        ("vllm serve --port 1", "names no model"),
        ("vllm serve $MODEL", "does not set the variable"),
        ("vllm serve /models/ours-v2", "not known here"),
        (f"{SERVE} -tp $TP", "-tp a variable"),
        (f"TP=$(nproc)\n{SERVE} -tp $TP", "-tp a variable"),
        (f"TP=2 {SERVE} -tp $TP", "-tp a variable"),
        (f"if a; then\nTP=1\nelse\nTP=2\nfi\n{SERVE} -tp $TP", "-tp a variable"),
        (f"TP=1\nif a; then TP=2; fi\n{SERVE} -tp ${{TP:-1}}", "-tp a variable"),
        (f"{SERVE} -tp two", "-tp must be a number"),
        (f"{SERVE} -tp 0", "-tp must be"),
        (f"{SERVE} -tp", "-tp no value"),
        (f"{SERVE} --max-num-seqs 8 9", "stray word"),
        (f"{SERVE} --config a.yaml", "not opened"),
        (f"{SERVE} -sc {{method:ngram}}", "no JSON object"),
        (f"{SERVE} --chat-template 'a", "never closed"),
        (f"{SERVE} &\n{SERVE} -tp 2", "2 servers that differ"),
        (f"{SERVE} \x1b[2J", "cannot be printed"),
        (SERVE + " --a" * 6000, "over the limit"),
        ("sglang serve Qwen/Qwen3-30B-A3B --tp 2 --attn-dp-size 4", "do not divide"),
        (None, "must be text"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_refusals(text, words):
    with pytest.raises(InferplanError, match=words.replace("$", r"\$")) as refused:
        read(text)
    assert refused.value.argument == "command"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (f"{SERVE} -tp 8 -pp 2 --nnodes 2 --node-rank $RANK --master-addr $HEAD --headless", {"tp": 8, "pp": 2}),
        (f"{LAUNCH} --tp 16 --nnodes 2 --node-rank 0 &\n{LAUNCH} --tp 16 --nnodes 2 --node-rank 1", {"tp": 16}),
        ("vllm serve Qwen/Qwen3-30B-A3B -dp 16 -dpl 8 -ep -dpa 10.0.0.1", {"attention_dp": 16, "ep": 16}),
        (f"{SERVE} --data-parallel-size 16 --data-parallel-size-local 8", {"tp": 1, "replicas": 16}),
    ],
)
@pytest.mark.parametrize("hardware", ["16xh100", "p5.48xlarge"])
def test_commands_that_span_machines(text, wanted, hardware):
    deployment = read(text, hardware)
    has(deployment, gpus=16, machines=2, **wanted)
    assert not deployment.origin.warnings


def test_machines_that_the_hardware_does_not_match_get_a_warning():
    text = f"{SERVE} -tp 8 --nnodes 2"
    assert "runs on 2 machines, but its 8 GPUs" in warned(read(text, "8xh100"))
    taken = read(text, "4xh100", network_gb_s=25)
    assert taken.spans_network and not taken.origin.warnings


def test_one_side_of_separate_pools_gets_a_warning():
    assert "only the prefill side of separate pools" in warned(read(f"{SERVE} {PRODUCER}"))
    assert "taken for the decode pool" in warned(read(f"{SERVE} {PRODUCER}", prefill_replicas=1))
    for text in (f"{LAUNCH} --disaggregation-mode decode", f"{SERVE} --kv-transfer-config.kv_role kv_consumer"):
        assert "only the decode side" in warned(read(text))
        assert not read(text, prefill_replicas=1).warnings
    assert "--kv-transfer-config may change" in warned(read(f"{SERVE} {PRODUCER}".replace("producer", "both")))


def test_the_commands_of_both_pools():
    prefill, decode = f"{SERVE} {PRODUCER} --max-num-batched-tokens 4096", f"{SERVE} -tp 2 {CONSUMER}"
    text = f"{prefill} --port 1 &\n{prefill} --port 2 --enforce-eager &\n{decode}\nvllm-router --port 8000"
    for deployment in (read(text, "8xh100"), read(parse_command(text).text, "8xh100")):
        has(deployment, prefill_replicas=2, prefill_tp=1, prefill_batched_tokens=4096, tp=2, replicas=3)
        assert "taken to start 2 prefill replicas" in warned(deployment)
    with pytest.raises(InferplanError, match="pools that differ in their model or its formats"):
        read(f"{text} & {decode}".replace("-tp 2", "-tp 2 -q fp8"), "8xh100")


def test_arguments_override_the_command():
    deployment = read("vllm serve /models/ours-v2-FP8 --max-num-seqs 8", model="qwen3-8b", max_num_seqs=16)
    has(deployment, max_num_seqs=16, weights="fp8")
    with pytest.raises(InferplanError, match="cannot go with a command that starts vllm"):
        read(SERVE, engine="sglang")


@pytest.mark.parametrize(
    "script",
    [
        'MODEL="Qwen/Qwen3-8B"\nTP=2\nvllm serve "$MODEL" -tp $TP',
        "export OWNER=Qwen; readonly MODEL=$OWNER/Qwen3-8B; vllm serve ${MODEL} --tensor-parallel-size=${TP:-2}",
        'MODEL=${1:-Qwen/Qwen3-8B}\nTP="${TP:-2}"\necho TP=1\ndocker run x bash -c "vllm serve $MODEL -tp $TP"',
    ],
)
def test_a_scripts_own_variables_are_read_and_stay_in_its_command(script, monkeypatch):
    monkeypatch.setenv("TP", "1")
    assert read(script) == read(parse_command(script).text) == read(f"{SERVE} -tp 2")
    edited = after(script, tp=4)
    assert "MODEL" in edited.partition("vllm serve")[2] and read(edited, "8xh100").tp == 4


def test_a_variable_that_a_branch_sets_stays_unknown_when_the_command_is_read_again():
    with pytest.raises(InferplanError, match="-tp a variable"):
        read(parse_command(f"TP=1\nif a; then TP=2; fi\n{SERVE} -tp $TP").text)


def test_nothing_is_run_or_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("NAME", "from-the-environment")
    text = f'{SERVE} --served-model-name "$NAME" --port $(touch {tmp_path}/a) > {tmp_path}/b; touch {tmp_path}/c'
    assert parse_command(text).line == f'{SERVE} --served-model-name "$NAME" --port $(touch {tmp_path}/a)'
    read(text)
    assert not list(tmp_path.iterdir())
    assert parse_command(f"{SERVE} --root-path '$(a); b'").line.endswith("'$(a); b'")


@pytest.mark.parametrize(
    "text",
    [
        VLLM,
        SGLANG,
        f"{SERVE} --api_key other s3cr3t-value --hf-token -s3cr3t-value",
        f"MY_PASSWORD='s3cr3t-value' {SERVE} --otlp-traces-endpoint https://me:s3cr3t-value@host/",
        f"""{SERVE} --kv-transfer-config '{{"extra": {{"api_key": "s3cr3t-value"}}}}' --a.token s3cr3t-value""",
        f'docker run -eHUGGING_FACE_HUB_TOKEN=s3cr3t-value x sh -c "KEY=s3cr3t-value {SERVE} --api-key s3cr3t-value"',
        f"hf auth login --token s3cr3t-value\nX={SECRETS[0]} {SERVER} -hft s3cr3t-value",
        f"HF_TOKEN=${{HF_TOKEN:-s3cr3t-value}} {SERVE}",
    ],
)
def test_secrets_are_not_kept(text):
    kept = pickle.dumps(read(text))
    assert not [secret for secret in SECRETS if secret.encode() in kept]


def test_no_output_shows_a_secret(tmp_path):
    page = tmp_path / "page.html"
    outputs = [
        run("estimate --on l4 --html", page, "--command", VLLM.replace("-tp 2", "")),
        run("estimate --on 2xh100 --json --command", VLLM),
        run("estimate --on 2xh100 --command", f"{VLLM.split('>')[0]} stray"),
    ]
    assert [ran.status for ran in outputs] == [1, 0, 2]
    assert "HF_TOKEN" in page.read_text(encoding="utf-8")
    shown = page.read_text(encoding="utf-8") + "".join(ran.out + ran.err for ran in outputs)
    assert not [secret for secret in SECRETS if secret in shown]


def test_a_remedy_to_paste_fits():
    ran = run("estimate --on l4 --command", "vllm serve Qwen/Qwen3-32B")
    remedies = [shlex.split(line) for line in ran.out.splitlines() if line.startswith("  inferplan ")]
    assert len(remedies) > 1
    assert [run("", *words[1:]).status for words in remedies] == [0] * len(remedies)


@pytest.mark.parametrize("line", ["estimate", "simulate --rate 1 --requests 20", "price --input 3000 --output 5"])
def test_a_command_gives_what_its_settings_give(line):
    pasted = run(f"{line} --on l40s --json --command", f"{SERVE} -q fp8 --max-model-len 4096 --max-num-seqs 4")
    typed = run(f"{line} qwen3-8b --on l40s --json --weights fp8 --max-model-len 4096 --max-num-seqs 4")
    assert pasted.status == 0
    assert json.loads(pasted.out) == json.loads(typed.out)


def test_an_engines_flag_among_ours_points_to_the_command():
    assert "with --command" in run("estimate qwen3-8b --on l4 --speculative-config x").err


def test_vllms_flags_among_ours_mean_what_they_mean_in_a_command():
    table = flag_table("vllm")
    aliases = {alias: each.key for each in DEPLOYMENT for alias in each.aliases}
    assert all(key in table.known[alias].sets for alias, key in aliases.items())
    for each in vllm_flags.beside(DEPLOYMENT):
        assert all(flag in table.known or table.harmless.fullmatch(flag) for flag in each.flags)


@pytest.mark.parametrize("seed", range(45))
def test_our_own_command_gives_the_same_predictions(seed):
    deployment = random_deployment(seed)
    again = Deployment.from_command(command_of(deployment), deployment.hardware)
    assert predictions(again) == pytest.approx(predictions(deployment), rel=0.002)


@pytest.mark.parametrize("seed", range(24))
def test_so_do_our_commands_for_several_machines_or_pools(seed):
    deployment = random_fleet(seed)
    counts = {"prefill_replicas": deployment.prefill_replicas or None}  # one command may run on several machines
    text = parse_command(command_of(deployment)).text
    again = Deployment.from_command(text, deployment.hardware, **counts)
    assert predictions(again) == pytest.approx(predictions(deployment), rel=0.002)
    assert "runs on" not in warned(again)


def test_a_change_rewrites_only_its_own_flags():
    text = "docker run -e HF_TOKEN=abc vllm/vllm-openai /m/Qwen3-32B -tp 8 --enforce-eager --max_num_seqs=9 -dp 1"
    kept = 'docker run -e HF_TOKEN="$HF_TOKEN" vllm/vllm-openai'
    assert after(text) == f"{kept} /m/Qwen3-32B -tp 8 --enforce-eager --max_num_seqs=9 -dp 1"
    assert (
        after(text, tp=2, kv="fp8")
        == f"{kept} /m/Qwen3-32B -tp 2 --enforce-eager --max_num_seqs=9 -dp 1 --kv-cache-dtype fp8"
    )
    assert after(text, weights="fp8").startswith(f"{kept} Qwen/Qwen3-32B-FP8 -tp 8 --enforce-eager")
    assert after(text, weights="fp8").endswith("--served-model-name /m/Qwen3-32B")
    assert after(f"{SERVE} -tp 4 -dp 2", tp=2, replicas=4) == f"{SERVE} -tp 2 -dp 4"


def test_the_flags_that_join_servers_last_as_long_as_the_layout():
    spanning = f"{SERVE} -tp 8 -pp 2 --nnodes 2 --node-rank $RANK --master-addr $HEAD --port 1"
    assert after(spanning, "16xh100", tp=4, pp=1, replicas=4) == f"{SERVE} -tp 4 --port 1"
    assert after(spanning, "16xh100", kv="fp8") == f"{spanning} --kv-cache-dtype fp8"
    assert "--node-rank 1" in after(spanning, "16xh100", tp=16, pp=1)
    ranks = f"{SERVE} -dp 16 -dpl 8 -dpa $HEAD"
    assert after(ranks, "16xh100", kv="fp8") == f"{ranks} --kv-cache-dtype fp8"
    assert after(ranks, "16xh100", tp=2, replicas=8) == f"{SERVE} --tensor-parallel-size 2"
    assert after(f"{SERVE} -dp 2", router="cache-aware") == SERVE
    pools = f"{LAUNCH} --disaggregation-mode prefill & {LAUNCH} --disaggregation-mode decode --disable-radix-cache"
    assert after(pools, prefill_replicas=3) == pools.replace(" & ", "\n")
    assert after(pools, prefill_replicas=0, prefill_tp=None, prefill_pp=None) == LAUNCH


@pytest.mark.parametrize("seed", range(20))
def test_a_rewritten_command_starts_what_was_asked_for(seed):
    draw = random.Random(seed)
    text = draw.choice(["vllm serve {} -tp 8 --port 1", "sh -c 'sglang serve {} --tp 8 --chunked-prefill-size 4096'"])
    text = text.format("Qwen/Qwen3.5-35B-A3B")
    choices = [
        draw.choice([{"tp": 2}, {"tp": 1, "attention_dp": 4, "ep": 4}, {"tp": 4, "ep": 4}]),
        *({"weights": "fp8"}, {"kv": "fp8"}, {"max_num_seqs": 24}, {"max_batched_tokens": 2048}, {"reuse": "off"}),
        {"speculative": "mtp", "speculative_tokens": 2},
    ]
    changes = {key: value for each in draw.sample(choices, 3) for key, value in each.items()}
    wanted, got = read(text, "8xh100").replace(**changes), read(after(text, **changes), "8xh100")
    assert predictions(got) == pytest.approx(predictions(wanted), rel=0.002)
