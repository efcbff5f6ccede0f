"""The example, on a tiny encoder that is built from a configuration."""

import runpy
import zlib
from pathlib import Path

import torch
from transformers import BertConfig, BertModel

EXAMPLE = Path(__file__).parents[2] / "examples" / "swapped_words.py"


def tokenizer(texts, padding):
    rows = [[1 + zlib.crc32(word.encode()) % 999 for word in text.split()] for text in texts]
    ids = [row + [0] * (max(map(len, rows)) - len(row)) for row in rows]
    return {"input_ids": ids, "attention_mask": [[int(each > 0) for each in row] for row in ids]}


def test_the_limit_undoes_the_bias_and_is_certified():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    encoder = BertModel(BertConfig(vocab_size=1000, **sizes))
    table, certificate = runpy.run_path(str(EXAMPLE))["main"](encoder, tokenizer, rows=400, epochs=8, lr=0.01)
    changed, accuracy = table.loc["changed by the swap"], table.loc["test accuracy"]
    assert changed.constrained < 0.05 < 0.15 < changed.unconstrained
    assert accuracy.constrained > 0.7 and certificate.verdict == "holds"
