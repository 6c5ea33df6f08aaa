import subprocess

import pytest

from octavo.cli.errors import EXPECTED
from octavo.cli.glossary import read_glossary
from support.checkpoints import T5_SMALL
from support.servers import OCTAVO, Server, assert_fails, octavo, wait_until

TERMS = {"cart": "Korb", "check out": "zur Kasse"}


@pytest.fixture
def translate(server):
    flags = "--server", server.address, "--model", "t5", "--target", "de"
    return lambda *arguments, **how: octavo("translate", *flags, *arguments, **how)


def test_a_folder_is_translated_by_its_suffixes(translate, tmp_path):
    files = {
        "a.MD": "`Good` morning",
        "in/b.json": '{"a": "The door"}',
        "c.json": "{\n!",
        "d.png": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    output = tmp_path / "de"
    assert_fails(translate(tmp_path, "-o", output), "c.json: ", "line 2", "1 of 3 files", "d.png")
    assert (output / "in/b.json").read_text() == '{"a": "Die Tür"}'
    (tmp_path / "c.json").write_text("{}")
    assert translate(tmp_path, "-o", output).returncode == 0
    assert {each.name for each in output.rglob("*")} == {"a.MD", "in", "b.json", "c.json"}
    assert_fails(translate(tmp_path, "-o", tmp_path), "is an input")
    assert_fails(translate(tmp_path), "Name one for its translation with -o")
    assert (tmp_path / "a.MD").read_text() == files["a.MD"]


def test_warnings_have_their_lines_and_strict_makes_them_an_error(translate, tmp_path):
    (source := tmp_path / "a.html").write_text(
        "<p>Hello.</p>" + "\n" * 20_000 + "<p>Oil is expensive."
    )
    lenient, strict = translate(source), translate(source, "--strict")
    assert lenient.returncode == 0 and lenient.stdout.count("<p>") == 2
    assert_fails(strict, "a.html: Line 20001: ", "[lost_character]", "--strict")
    assert strict.stdout == lenient.stdout


def test_a_glossary_file_is_obeyed(translate, tmp_path):
    (glossary := tmp_path / "terms.csv").write_text("Deutsch;Englisch\nKorb;cart\n")
    assert (
        translate("--glossary", glossary, input="Your cart is empty.").stdout
        == "Ihr Korb ist leer."
    )


@pytest.mark.parametrize(
    "text",
    [
        "cart,Korb\ncheck out,zur Kasse",
        "cart,Korb,en,de\ncart,panier,en,fr\ncheck out,zur Kasse,EN,DE",
        "Tedesco (Germania);Inglese\nKorb;cart\nzur Kasse;check out",
        'source\ttarget\tterm\n"cart"\t"Korb"\t"a"\n"check out"\t"zur Kasse"\t"b"',
        "\ufeffOur terms\r\n\r\nTerm;Translation;Note\r\n"
        "cart;Korb;\r\n;;\r\ncheck out;zur Kasse;a verb\r\n",
        "DE\tEN\nKorb\tcart\nzur Kasse\tcheck out\nKorb\tcart\n",
        "German term,English term\nKorb,cart\nzur Kasse, check out\n",
    ],
)
def test_a_glossary_is_read_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "terms").write_bytes(text.encode())
    assert read_glossary(path, ("en", "de")) == TERMS


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("cart,Korb\ncart,Wagen", "line 2 gives 'cart' a second"),
        ("cart,Korb\nbag,", "line 2 needs both"),
        ("English,French\ncart,panier", "other languages than en and de"),
        ("", "has no terms"),
    ],
)
def test_a_glossary_that_is_unclear_is_refused(tmp_path, text, phrase):
    (path := tmp_path / "terms").write_text(text)
    with pytest.raises(EXPECTED, match=phrase):
        read_glossary(path, ("en", "de"))


@pytest.mark.slow
def test_a_job_rides_out_a_restart_and_resumes(bundle, client, tmp_path):
    def lines(part):
        return "".join(f"The bus left at {part}{n}.\n" for n in range(20)) + " " * 16_000 + "\n"

    (source := tmp_path / "in.txt").write_text(text := "".join(map(lines, range(1, 13))))
    output, journal = tmp_path / "out.txt", tmp_path / ".out.txt.octavo-progress"

    def parts_done():
        return journal.read_text().count("\n") if journal.exists() else 0

    with Server(bundle(T5_SMALL, "auto")) as first:
        command = [
            OCTAVO,
            "translate",
            source,
            "-o",
            output,
            "--target",
            "de",
            "--server",
            first.address,
        ]
        job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        wait_until(parts_done)
    try:
        before, port = parts_done(), first.address.rpartition(":")[2]
        with Server(bundle(T5_SMALL, "auto"), "--grpc-port", port) as second:
            wait_until(lambda: parts_done() > before + 1)
            job.kill()
            assert "The server is away" in job.communicate()[1] and not output.exists()
            second.wait_until_idle()
            done, calls = parts_done(), second.metric("requests_total", status="OK")
            assert subprocess.run(command, timeout=300).returncode == 0
            assert second.metric("requests_total", status="OK") - calls == 1 + 12 - done
    finally:
        job.kill()
    assert output.read_text() == client.translate(text, target="de", model="t5").text
    assert not journal.exists()
