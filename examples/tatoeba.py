"""Trains English to Chinese on Tatoeba's pairs, serves the model, and scores it.

    python examples/tatoeba.py cmn.txt work/

The pairs are cmn-eng.zip of manythings.org/anki, from tatoeba.org, under CC BY 2.0 FR.
"""

import argparse
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import sacrebleu

from octavo.client import Client

OCTAVO = [sys.executable, "-P", "-m", "octavo.cli"]
HELD_OUT = 500
EPOCHS = 14


def split(table: Path, training: Path) -> dict[str, str]:
    """Writes the training pairs, and returns the test's, whose English is in none of them."""

    def words(english: str) -> str:
        return re.sub(r"\W+", "", english).casefold()

    pairs = [line.split("\t")[:2] for line in table.read_text("utf-8").splitlines()]
    first = {words(english): (english, chinese) for english, chinese in reversed(pairs)}
    held = set(random.Random(0).sample(sorted(first), HELD_OUT))
    kept = [f"{english}\t{chinese}\n" for english, chinese in pairs if words(english) not in held]
    training.write_text("".join(kept), "utf-8")
    return dict(first[key] for key in sorted(held))


def score(client: Client, test: dict[str, str]) -> None:
    for beams in (1, 4):
        results = client.generate_batch(list(test), num_beams=beams)
        texts, references = [result.text for result in results], [list(test.values())]
        bleu = sacrebleu.corpus_bleu(texts, references, tokenize="zh").score
        chrf = sacrebleu.corpus_chrf(texts, references).score
        example = client.translate("I love AI", target="zh", num_beams=beams).text
        print(f"{beams} beams: BLEU {bleu:.1f}, chrF {chrf:.1f}. I love AI → {example}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    training, model, bundle = (str(arguments.folder / n) for n in ("train.tsv", "en-zh", "bundle"))
    test = split(arguments.pairs, Path(training))

    options = ["--languages", "en:zh", "--epochs", str(EPOCHS)]
    subprocess.run([*OCTAVO, "train", training, "-o", model, *options], check=True)
    shutil.rmtree(bundle, ignore_errors=True)
    subprocess.run([*OCTAVO, "export", model, "-o", bundle], check=True)
    serve = [*OCTAVO, "serve", bundle, "--grpc-port", "0", "--http-port", "0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            ready = next(m for line in server.stderr if (m := re.search(r"gRPC on (\S+),", line)))
            with Client(ready[1]) as client:
                score(client, test)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
