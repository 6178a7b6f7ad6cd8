"""The source files and the model that docs/recipes.md starts from."""

import json

import numpy as np
import torch
from support import legacy_files


def tiny_model(family):
    import transformers

    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, initializer_range=0.5, bos_token_id=1, eos_token_id=1)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def tiny_tokenizer():
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{number}": number for number in range(50)}, "w0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w1")


def write(root):
    rng, old = np.random.default_rng(0), root / "old"
    tiny_model("gpt2").save_pretrained(root / "models/base")
    tiny_tokenizer().save_pretrained(root / "models/base")
    for day in ("monday", "tuesday"):
        legacy_files.npy_len(root / "dumps" / day, [rng.random((n, 8), np.float32) for n in rng.integers(30, 60, 20)])
    legacy_files.pt_chunk(old / "activations", torch.randn(3, 7, 8))

    def tokens():
        return rng.integers(2, 50, rng.integers(3, 90)).tolist()

    def text():
        return " ".join(f"w{number}" for number in tokens())

    records = {
        "web": [{"text": text()} for _ in range(20)],
        "chats": [{"prompt": "w2 w3", "answer": text()} for _ in range(20)],
        "pairs": [{key: tokens() for key in ("prompt", "chosen", "rejected")} for _ in range(8)],
    }
    for name, lines in records.items():
        (old / f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    for name, frames in {"a": 40, "b": 77, "c": 20}.items():
        for folder, shape in {"mel": (80, frames + 1), "f0": frames, "wav": 256 * frames + 99}.items():
            (old / "speech" / folder).mkdir(parents=True, exist_ok=True)
            np.save(old / "speech" / folder / name, rng.random(shape, np.float32))
