"""Install WordNet 3.0, which METEOR needs, where this Python's NLTK finds it. Needs no root."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

CORPORA = Path(sys.prefix) / "nltk_data" / "corpora"
LEXICOGRAPHER_FILES = 45


def install_from_debian() -> None:
    with tempfile.TemporaryDirectory(dir=CORPORA) as name:
        scratch = Path(name)
        (scratch / "lists" / "partial").mkdir(parents=True)
        # Package lists of our own: the system's may be absent, and only root can update them.
        apt = [
            "apt-get",
            "-qq",
            "-o",
            f"Dir::State::Lists={scratch / 'lists'}",
            "-o",
            f"Dir::Cache={scratch}",
        ]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", "wordnet-base", "wordnet-sense-index"], cwd=scratch, check=True)
        for package in scratch.glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, scratch / "files"], check=True)
        data = scratch / "files/usr/share/wordnet"
        # NLTK insists on this file, which Debian leaves out. METEOR never reads the names.
        (data / "lexnames").write_text("".join(f"{i:02}\tfile{i}\t0\n" for i in range(LEXICOGRAPHER_FILES)))
        data.rename(CORPORA / "wordnet")


def install_from_nltk() -> None:
    import nltk

    nltk.download("wordnet", CORPORA.parent, quiet=True, raise_on_error=True)


if __name__ == "__main__":
    if not any(CORPORA.glob("wordnet*")):
        CORPORA.mkdir(parents=True, exist_ok=True)
        install_from_debian() if shutil.which("dpkg-deb") else install_from_nltk()
    print(f"WordNet is in {CORPORA}")
