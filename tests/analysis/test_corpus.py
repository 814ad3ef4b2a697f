import os
import shlex
import subprocess
import sys


def test_the_labelled_corpus_has_no_miss(corpus):
    folders = [corpus / name for name in ("recorded", "public", "damaged")]
    environ = {**os.environ, "GRAPHPROF": shlex.join([sys.executable, "-m", "graphprof"])}

    done = subprocess.run(
        [sys.executable, corpus.parent / "score.py", *folders], env=environ, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout
