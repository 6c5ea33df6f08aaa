import json
import shutil
import socket
import sys

import pytest

from octavo.engine.backends.cpu.library import supported_kernels
from octavo.export.plan import Customization
from octavo.export.verify import checked_export, distances
from octavo.model.checkpoint import Checkpoint
from octavo.model.errors import CheckpointError
from octavo.model.manifest import read_manifest
from support.checkpoints import edit_json
from support.models import LocalModel
from support.servers import FREE_PORTS, Server, assert_fails, octavo, refusal

PROMPT = "translate English to German: The house is wonderful."


def test_export_reports_size_and_distance_and_its_bundle_serves_from_anywhere(checkpoint, tmp_path):
    overrides = tmp_path / "generation.json"
    overrides.write_text('{"max_new_tokens": 3, "min_new_tokens": 3}', encoding="utf-8-sig")
    flags = ["--name", "mine", "--max-source-tokens", 20, "--generation-config", overrides]
    process = octavo("export", checkpoint("t5"), "-o", tmp_path / "out", *flags)
    manifest = read_manifest(tmp_path / "out")
    assert "int8 for cpu, " in process.stdout
    assert f"KL divergence from fp32: {manifest.divergence:.2g}" in process.stdout
    assert_fails(octavo("export", checkpoint("t5"), "-o", tmp_path / "out"), "already exists")

    with Server((tmp_path / "out").rename(tmp_path / "moved")) as server, server.client() as client:
        assert len(client.generate("short", model="mine").token_ids) == 3
        assert "limit is 20" in refusal(client.generate, [5] * 21)[2]


def test_auto_keeps_fp32_where_int8_is_too_far(checkpoint, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(distances, "MOST_DIVERGENCE", 1e-9)
    source = Checkpoint(checkpoint("llama"))
    manifest, *_ = checked_export.export_checked(
        source, tmp_path / "out", "auto", Customization("m")
    )
    assert (manifest.precision, read_manifest(tmp_path / "out").precision) == ("fp32", "fp32")
    assert "At int8 the model is too far from fp32" in caplog.text


def test_serve_exports_a_checkpoint_once_for_each_content(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "my-model")
    env = {
        "OCTAVO_CACHE_DIR": str(tmp_path / "cache"),
        "OCTAVO_MODELS": str(folder),
        "OCTAVO_PRECISION": "fp32",
    }
    for exports, max_tokens in ((True, 2), (False, 2), (True, 4)):
        edit_json(folder / "generation_config.json", max_new_tokens=max_tokens)
        with Server(env=env) as server, server.client() as client:
            assert ("Exporting" in server.log) == exports
            assert (
                len(client.generate("a", model="my-model", ignore_eos=True).token_ids) == max_tokens
            )
            assert client.list_models()[0].precision == "fp32"


def test_serving_imports_neither_the_exporter_nor_pytorch(bundle):
    with Server(
        bundle("llama"), command=[sys.executable, "-X", "importtime", "-m", "octavo.cli"]
    ) as server:
        imported = {line.split("|")[-1].strip() for line in server.log.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "transformers", "onnx", "onnx_ir", "huggingface_hub"}


def test_without_the_library_the_server_warns_and_runs(bundle):
    hide = "import sys; sys.modules['octavo.engine.backends.cpu._kernels'] = None"
    hide += "; import octavo.cli.__main__"
    with (
        Server(bundle("llama", "int8"), command=[sys.executable, "-c", hide]) as server,
        server.client() as client,
    ):
        assert "operator library was not built" in server.log
        assert len(client.generate("a", max_tokens=3, ignore_eos=True).token_ids) == 3


@pytest.mark.parametrize(
    ("flags", "env", "phrase"),
    [
        (["--kv-cache-size", "lots"], {}, "--kv-cache-size is 'lots'"),
        (["--kv-cache-size", "1KiB"], {}, "needs at least"),
        ([], {"OCTAVO_MAX_QUEUE": "0"}, "OCTAVO_MAX_QUEUE is '0'"),
        (["--precision", "int8"], {}, "fp32 bundle"),
        (["--device", "gpu"], {}, "--device is 'gpu'"),
        (["--device", "cuda"], {"CUDA_VISIBLE_DEVICES": ""}, "No NVIDIA GPU was found"),
    ],
)
def test_serve_names_a_bad_setting(bundle, flags, env, phrase):
    assert_fails(octavo("serve", bundle("llama"), *FREE_PORTS, *flags, env=env), phrase)


def test_a_path_that_does_not_exist_is_named(tmp_path):
    assert_fails(
        octavo("export", tmp_path / "gone", "-o", tmp_path / "out"), "neither a folder nor"
    )


def test_generate_prints_text_a_stream_or_json(server):
    command = ["generate", "--server", server.address, "--model", "t5"]
    expected = "Das Haus ist wunderbar.\n"
    assert octavo(*command, PROMPT).stdout == expected
    assert octavo(*command, "--stream", input=f"\ufeff{PROMPT}\r\n").stdout == expected
    assert (
        json.loads(octavo(*command, PROMPT, "--json", "--max-tokens", 2).stdout)["finish_reason"]
        == "length"
    )
    assert_fails(octavo(*command, PROMPT, "--top-p", 2), "INVALID_ARGUMENT: top_p")


def test_generate_writes_utf8_in_an_ascii_locale(server):
    env = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    flags = "--server", server.address, "--model", "t5"
    process = octavo("generate", *flags, "translate English to German: The door.", env=env)
    assert "Tür" in process.stdout


def test_generate_says_when_no_server_answers():
    with socket.socket() as deaf:  # it holds the port, which another test's server might take
        deaf.bind(("127.0.0.1", 0))
        process = octavo("generate", "ok", "--server", f"127.0.0.1:{deaf.getsockname()[1]}")
    assert_fails(process, "No server answers", "octavo serve")


def test_chat_carries_the_conversation(server, client):
    questions = ["Name a fruit.", "And another?"]
    messages, expected = [{"role": "system", "content": "Be brief."}], ""
    for question in questions:
        messages.append({"role": "user", "content": question})
        answer = client.generate(messages=messages, model="smol", max_tokens=12).text
        messages.append({"role": "assistant", "content": answer})
        expected += answer + "\n"
    flags = [
        "--server",
        server.address,
        "--model",
        "smol",
        "--system",
        "Be brief.",
        "--max-tokens",
        12,
    ]
    assert octavo("chat", *flags, input="\n\n".join(questions)).stdout == expected


def test_doctor_reports_this_machine():
    process = octavo("doctor")
    assert process.returncode == 0
    for phrase in (
        "onnxruntime 1.",
        "CPUExecutionProvider",
        supported_kernels()[0],
        "Threads:",
        "Driver:",
    ):
        assert phrase in process.stdout


def test_doctor_finds_both_onnx_runtimes(tmp_path):
    record = tmp_path / "onnxruntime_gpu-1.32.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.32.0\n")
    process = octavo("doctor", env={"PYTHONPATH": str(tmp_path)})
    assert_fails(process)
    assert "overwrite each other. Uninstall both" in process.stdout


def test_export_measures_on_the_users_own_lines(checkpoint, tmp_path):
    folder, own = checkpoint("llama"), tmp_path / "mine.txt"
    own.write_bytes("\ufeffOne line.\r\n\r\n  Another, with é.\r\n".encode())
    process = octavo("export", folder, "-o", tmp_path / "out", "--check", own)
    assert "on 2 lines of mine.txt" in process.stdout

    own.write_text("\n \n")
    assert_fails(octavo("export", folder, "-o", tmp_path / "next", "--check", own), "has no text")
    for text, encoding in (("Café", "cp1252"), ("Tea", "utf-16-le")):
        own.write_text(text, encoding=encoding)
        assert_fails(octavo("export", folder, "-o", tmp_path / "next", "--check", own), "not UTF-8")


def test_int4_says_what_it_costs_and_serves(checkpoint, tmp_path):
    process = octavo("export", checkpoint("llama"), "-o", tmp_path / "out", "--precision", "int4")
    manifest = read_manifest(tmp_path / "out")
    assert "int4 for cpu, " in process.stdout
    assert f"KL divergence from fp32: {manifest.divergence:.2g}, with " in process.stdout
    with Server(tmp_path / "out") as server, server.client() as client:
        assert client.list_models()[0].precision == "int4"
        assert len(client.generate("ok", max_tokens=4, ignore_eos=True).token_ids) == 4


def test_int4_past_its_gate_is_refused_and_leaves_nothing(checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr(distances, "MOST_INT4_DIVERGENCE", 1e-4)
    source = Checkpoint(checkpoint("llama"))
    with pytest.raises(CheckpointError, match=r"At int4 the model is too far from fp32 \(mean KL"):
        checked_export.export_checked(source, tmp_path / "out", "int4", Customization("m"))
    assert not any(tmp_path.iterdir())


def test_export_takes_a_prefix_and_another_models_tokenizer(checkpoint, tmp_path):
    folder = shutil.copytree(
        checkpoint("t5"), tmp_path / "model", ignore=shutil.ignore_patterns("tok*")
    )
    assert_fails(octavo("export", folder, "-o", tmp_path / "out"), "--tokenizer")
    octavo(
        "export",
        folder,
        "-o",
        tmp_path / "out",
        "--tokenizer",
        checkpoint("t5"),
        "--prefix",
        "do: ",
    )
    model = LocalModel(tmp_path / "out").served
    assert (
        model.prompts.encode("text", "it", 99, False) == model.tokenizer.input.encode("do: it").ids
    )
