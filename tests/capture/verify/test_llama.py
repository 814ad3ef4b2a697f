"""`graphprof verify` on a real llama.cpp, with a tiny random model."""

import re
import shlex
import shutil

import numpy as np
import pytest

from graphprof.cli.verify import command

pytestmark = pytest.mark.slow

WIDTH = 64
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


@pytest.fixture
def example(tmp_path):
    """The arguments of the example in `graphprof verify --help`, with its model in `tmp_path`."""
    if not shutil.which("llama-completion"):
        pytest.skip("needs llama.cpp on the PATH")
    gguf = pytest.importorskip("gguf")
    model = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    model.add_context_length(256)
    model.add_embedding_length(WIDTH)
    model.add_feed_forward_length(WIDTH)
    model.add_block_count(1)
    model.add_head_count(2)
    model.add_layer_norm_rms_eps(1e-5)
    model.add_tokenizer_model("llama")
    model.add_token_list(TOKENS)
    kind = gguf.TokenType
    model.add_token_types([kind.UNKNOWN, kind.CONTROL, kind.CONTROL] + [kind.BYTE] * 256)
    layer = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {f"blk.0.{name}": (WIDTH, WIDTH) for name in layer}
    shapes |= dict.fromkeys(("token_embd", "output"), (len(TOKENS), WIDTH))
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), WIDTH)
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        model.add_tensor(f"{name}.weight", random.normal(0, 0.3, shape).astype(np.float32))
    model.write_header_to_file()
    model.write_kv_data_to_file()
    model.write_tensors_to_file()
    model.close()
    return [*shlex.split(command.help.partition("Example: graphprof ")[2]), "--ignore-eos"]


def test_the_example_passes_with_graph_reuse_off_and_then_on(cli, example, tmp_path):
    done = cli(*example, input="", cwd=tmp_path)

    assert done.returncode == 0 and "The same" in done.stdout
    assert [int(n) > 0 for n in re.findall(r"graphs reused = +(\d+)", done.stderr)] == [False, False, True]


def test_a_random_seed_is_not_blamed_on_graphs(cli, example, tmp_path):
    done = cli(*example, "--seed", "-1", input="", cwd=tmp_path)

    assert done.returncode == 1 and "Two runs with graphs off already differ" in done.stdout
