import json

import pytest

from octavo.client._load.files import InputError, read_rows
from octavo.client._load.workload import COLUMNS, Workload

EXPECTED = [("Hello, world; hi",), ('Say "é"',)]


def read(tmp_path, name, content, task="generate"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_rows(tmp_path / name, COLUMNS[task])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", '\ufeffHello, world; hi\r\n\r\n  Say "é"'),
        ("a.jsonl", '{"id": 1, "Prompt": "Hello, world; hi"}\n\n"Say \\"\\u00e9\\""\n'),
        ("a.json", '["Hello, world; hi", "Say \\"é\\""]'),
        ("a.jsonl", '[\n {"text": "Hello, world; hi"},\n {\n "Prompt": "Say \\"é\\""\n }\n]\n'),
        ("stdin", '\ufeff[\r\n"Hello, world; hi",\r\n"Say \\"é\\""\r\n]'),
        ("a.csv", 'id,text\n1,"Hello, world; hi"\n2,"Say ""é"""\n'),
        ("a.CSV", '\ufeffsep=;\r\nID; Text \r\n1;"Hello, world; hi"\r\n;\r\n2;"Say ""é""";;\r\n'),
        ("a.csv", 'Text\nOur prompts, May\n\nid,TEXT\n1,"Hello, world; hi"\n\n2,"Say ""é"""\n'),
        ("a.csv", 'text\nHello, world; hi\nSay "é"\n'),
        ("a.tsv", 'text\tid\nHello, world; hi\t1\nSay "é"\t2\n'),
    ],
)
def test_a_file_as_people_save_it(tmp_path, name, content):
    assert read(tmp_path, name, content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "Who?\tAda did.\n"),
        ("a.csv", "Context,Question\nAda did.,Who?\n"),
        ("a.json", '[{"context": "Ada did.", "question": "Who?"}]'),
        ("a.json", '{\n"context": "Ada did.",\n"question": "Who?"\n}'),
        ("a.jsonl", '{"context": "Ada did.", "question": "Who?"}'),
    ],
)
def test_pairs(tmp_path, name, content):
    assert read(tmp_path, name, content, "answer") == [("Who?", "Ada did.")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "has no prompts"),
        ("a.txt", "é".encode("cp1252"), "not UTF-8"),
        ("a.csv", "id;body\n1;a\n", r"--column from \['id', 'body'\]"),
        ("a.csv", "id,text\n1,a\n2,b, c\n", "line 3 has more cells"),
        ("a.csv", "text,Text\na,b\n", "two columns"),
        ("a.csv", 'id,text\n1,"open\n2,b\n', "unexpected end"),
        ("a.jsonl", '{"text": "a"}\n{"text"\n', "line 2 is not one JSON value"),
        ("a.jsonl", '{"body": "a"}', "line 1 has no 'prompt'"),
        ("a.json", '[{"text": "a"}, {"body": "b"}]', "entry 2 has no 'prompt'"),
        ("a.json", '[\n"a",\n"b"\n"c"]', "at line 4, column 1"),
        ("a.json", "[]", "has no prompts"),
        ("a.jsonl", '{"text": "a", "text": "b"}', "gives 'text' twice"),
        ("a.jsonl", '{"text": "a"}\n'.encode("utf-16-le"), "UTF-16"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize("prompt", [[5, 6], [{"role": "user", "content": "Hi"}]])
def test_an_array_of_token_ids_or_of_messages_is_one_prompt(tmp_path, prompt):
    assert read(tmp_path, "a.jsonl", json.dumps(prompt)) == [(prompt,)]
    assert read(tmp_path, "a.json", json.dumps([prompt, prompt])) == [(prompt,)] * 2


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("embed", '["a", "b"]\n["c"]', r'Prompt 1 .* has \["a", "b"\], in place of a text'),
        ("embed", '["a", 5]', "Prompt 2 .* has 5, in place of a text"),
        ("classify", '{"text": "a", "text_pair": {"b": 1}}', "in place of a text"),
        ("generate", '{"prompt": ["a", "b"]}', "in place of one text, token ids or messages"),
        ("chat", '{"messages": [{"from": "human", "value": "Hi"}]}', "from"),
    ],
)
def test_json_of_another_shape_is_shown_with_what_the_task_takes(tmp_path, task, content, message):
    with pytest.raises(InputError, match=message):
        Workload(task, "m", {}).check(read(tmp_path, "a.json", content, task))
