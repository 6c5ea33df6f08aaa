"""The config file, and `octavo serve --check`."""

import shutil

import pytest

from octavo.server.config import needs_restart, read_config
from octavo.server.errors import StartError
from octavo.server.settings import Generation, Settings
from support.damage import flip_a_bit
from support.fleets import digest_of, write_config
from support.servers import assert_fails, octavo

CLEAN = "grpc_port: 7\nmodels:\n  a: {model: some/id, truncate: true}\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, encoding="utf-8", **flags):
        (tmp_path / "octavo.yml").write_bytes(text.encode(encoding))
        return read_config(Settings(config=tmp_path / "octavo.yml", **flags))

    return from_text


def test_flags_win_over_variables_and_those_over_the_file(read, monkeypatch):
    monkeypatch.setenv("OCTAVO_GRPC_PORT", "2")
    monkeypatch.setenv("OCTAVO_HTTP_PORT", "2")
    monkeypatch.setenv("OCTAVO_GUESS", "false")
    text = "{grpc_port: 3, http_port: 3, max_queue: 3, speculative_decoding: true, threads: 4}"
    config = read(text, grpc_port=1, threads=4)
    settings = config.settings
    assert (settings.grpc_port, settings.http_port, settings.max_queue) == (1, 2, 3)
    assert not settings.speculative_decoding and config.models is None
    assert config.overridden == ["grpc_port", "http_port", "speculative_decoding"]


def test_a_model_has_its_own_value_or_else_the_servers(read):
    models = read(
        """
        max_queue: 5
        kv_cache_size: 1GiB
        guess: off
        models:
          plain: some/id
          own: &own
            model: other/id
            revision: 1.10
            precision: fp32
            max_queue: 6
            kv_cache_size: 256MiB
            max_wait:
            generation: {num_beams: 4, early_stopping: yes}
          no: {<<: *own, max_queue: 7, revision: 0123456}
        """,
        precision="int8",
    ).models
    plain, own, norwegian = models["plain"], models["own"], models["no"]
    assert (plain.model, plain.precision, plain.max_queue) == ("some/id", "int8", 5)
    assert plain.kv_cache_size is None and not plain.speculative_decoding
    assert (own.revision, own.precision, own.kv_cache_size) == ("1.10", "fp32", 2**28)
    assert own.generation == norwegian.generation == Generation(num_beams=4, early_stopping=True)
    assert (norwegian.revision, own.max_queue, norwegian.max_queue) == ("0123456", 6, 7)


def test_every_flag_is_a_key(read):
    given = {"cors_origins": "[https://a.example]", "kernels": "off", "kv_cache_size": "1GiB"}
    given |= dict.fromkeys(("replicas", "threads", "max_wait", "max_connection_age"), 2)
    names = Settings.model_fields.keys() - {"models", "config"}
    defaults = {name: Settings.model_fields[name].default for name in names}
    values = {name: "x" if value is None else value for name, value in defaults.items()} | given
    settings = read("".join(f"{name}: {value}\n" for name, value in values.items())).settings
    assert (settings.kernels, settings.cors_origins) == ("off", ["https://a.example"])
    assert None not in dict(settings).values()


def test_paths_start_at_the_files_folder(read, tmp_path, monkeypatch):
    (tmp_path / "bundles/a/elsewhere").mkdir(parents=True)
    models = "{a: bundles/a, b: ./b, mistyped: bundles/c, d: /d, id: some/id}"
    config = read(f"api_keys_file: keys\nmodels: {models}")
    assert config.settings.api_keys_file == tmp_path / "keys"
    expected = [f"{tmp_path}/bundles/a", f"{tmp_path}/b", f"{tmp_path}/bundles/c", "/d", "some/id"]
    assert [each.model for each in config.models.values()] == expected
    monkeypatch.chdir(tmp_path / "bundles/a")
    with pytest.raises(StartError, match="is in the working folder"):
        read("models: {a: elsewhere}")


def test_a_bad_variable_that_a_flag_overrides_is_not_read(read, monkeypatch):
    monkeypatch.setenv("OCTAVO_HTTP_PORT", "tcp://10.0.0.1:80")
    assert read(CLEAN, http_port=1).settings.http_port == 1


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-8-sig"),
        (CLEAN, "utf-16"),
        (f"# Ours\n---\n\n{CLEAN}\n\n".replace("true", "True"), "utf-8"),
        ('{"grpc_port": "7", "models": {"a": {"model": "some/id", "truncate": true}}}', "utf-8"),
    ],
)
def test_a_file_as_people_save_it(read, text, encoding):
    assert read(text, encoding)[:2] == read(CLEAN)[:2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grcp_port: 1", "line 1: grcp_port is unknown. Did you mean grpc_port?"),
        ("\nGRPC-Port: 1", "line 2: GRPC-Port is unknown. Did you mean grpc_port?"),
        ("model: a/b", "model is unknown. Did you mean models?"),
        ("models:\n a:\n  model: b\n  replica: 2", "line 4: models.a.replica is .* replicas?"),
        ("models: {a: {model: b, threads: 2}}", "models.a.threads is unknown. It belongs at the"),
        ("models: {a: {model: b, num_beams: 2}}", "belongs under a model's `generation`"),
        ("models: {a: {model: b, generation: {beams: 2}}}", "Did you mean num_beams?"),
        ("models: {a: {model: b, generation: {top_p: 2}}}", "generation.top_p must be from 0 to 1"),
        ("models: {a: {model: b, generation: {top_k: x}}}", "generation.top_k is 'x'"),
        ("models: {a: {model: b, precision: int7}}", "models.a.precision is 'int7'"),
        ("speculative_decoding: maybe", "line 1: speculative_decoding is 'maybe'"),
        ("guess: no\nspeculative_decoding: no", "guess is the old name"),
        ("models:\n a: b\n a: c", "line 3: models.a is given twice: first on line 2"),
        ("models:\n a:\n model: b", "models.a needs `model`"),
        ("models: {a b: c}", "must be a name"),
        ("models: [a, b]", "models must have at least one model"),
        ("models: {a: b}\ntranslate: c", "translate is unknown. .* indented under `models`"),
        ("api_keys_file:", "api_keys_file must be one value"),
        ("models: {a: {model: b, kv_cache_size: 256}}", "is 256 bytes. Give it a unit"),
        ("models: {a: {model: b, generation: {num_beams: 2, temperature: 1}}}", "be combined"),
        ("models:", "models must have at least one model"),
        ("grpc_port: {a: 1}", "grpc_port must be one value"),
        ("models:\n\ta: b", "line 2: this is not YAML"),
        ("a: !!python/object/apply:os.getpid []", "a is unknown"),
        ("models: &m {a: *m}", "models.a.a is unknown"),
        ("# nothing", "is empty"),
        ("- a", "the file must have keys and values"),
        pytest.param("[" * 5000, "is not YAML", id="deep"),
        pytest.param("#" * (2**20 + 1), "the limit is", id="large"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(StartError, match=message.replace("?", r"\?")):
        read(text)


def test_models_in_two_places_are_an_error_that_names_both(read, monkeypatch):
    with pytest.raises(StartError, match=r"octavo.yml, line 2: models .*'x=y/z' on the command"):
        read(CLEAN, models=["x=y/z"])
    monkeypatch.setenv("OCTAVO_MODELS", "y/z")
    with pytest.raises(StartError, match="OCTAVO_MODELS"):
        read(CLEAN)
    assert read("grpc_port: 7").settings.models == ["y/z"]


def test_only_what_no_model_inherits_needs_a_restart(read):
    changed = read("grpc_port: 8\nmax_queue: 3\nhttp_port: 9\nmodels: {b: c/d}", http_port=1)
    assert needs_restart(read(CLEAN, http_port=1).settings, changed.settings) == ["grpc_port"]


def test_check_verifies_local_models_and_names_every_fault(bundle, checkpoint, tmp_path):
    path, models = (
        tmp_path / "octavo.yml",
        {"a": bundle("llama"), "b": checkpoint("t5"), "c": "x/y"},
    )
    passed = octavo("serve", "--config", write_config(path, models), "--check")
    assert passed.returncode == 0 and digest_of(bundle("llama")) in passed.stdout
    assert "b: a checkpoint" in passed.stdout and "was not looked up" in passed.stdout

    flip_a_bit(shutil.copytree(bundle("llama"), tmp_path / "damaged") / "weights.bin")
    models = {
        "damaged": "damaged",
        "absent": "./absent",
        "empty": ".",
        "encoder": {"model": bundle("bert"), "generation": {"top_k": 3}},
        "long": {"model": bundle("llama"), "generation": {"max_tokens": 10**6}},
        "pinned": {"model": bundle("t5"), "revision": "v1"},
    }
    failed = octavo("serve", "--check", env={"OCTAVO_CONFIG": str(write_config(path, models))})
    assert_fails(failed, *(f"{name}: " for name in models), "does not match its digest")
