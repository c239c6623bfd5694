"""The peers for language models, with none of mprof in them. Each prints one number.

plain_language.py genai FOLDER PROMPT NEW THREADS      decoded tokens a second
plain_language.py memory MODEL PROMPT NEW THREADS      the peak memory of a plain loop, in bytes
plain_language.py perplexity FOLDER TEXT WINDOW        by Transformers
"""

import json
import math
import os
import re
import site
import sys
import time
from pathlib import Path

import numpy as np


def genai(folder: str, prompt: str, new: str, threads: str) -> float:
    """Generate twice with onnxruntime-genai, and time the second generation's decoded tokens."""
    import onnxruntime_genai as og

    config = og.Config(folder)
    session = {"session_options": {"intra_op_num_threads": int(threads)}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model, total = og.Model(config), int(prompt) + int(new)
    for _ in range(2):
        settings = og.GeneratorParams(model)
        settings.set_search_options(max_length=total, min_length=total, do_sample=False)
        generator = og.Generator(model, settings)
        generator.append_tokens(np.random.default_rng(0).integers(3, 40_000, int(prompt)))
        generator.generate_next_token()
        start = time.perf_counter()
        for _ in range(int(new) - 1):
            generator.generate_next_token()
        rate = (int(new) - 1) / (time.perf_counter() - start)
    return rate


def memory(path: str, prompt: str, new: str, threads: str) -> int:
    """Generate with an Optimum export, and feed each call's cache to the next."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    caches = [item for item in session.get_inputs() if item.name.startswith("past")]
    past = [np.zeros((1, item.shape[1], 0, item.shape[3]), np.float32) for item in caches]
    ids, seen = np.random.default_rng(0).integers(0, 40_000, (1, int(prompt))), 0
    for _ in range(int(new)):
        total = seen + ids.shape[1]
        feeds = {"input_ids": ids, "attention_mask": np.ones((1, total), np.int64)}
        feeds["position_ids"] = np.arange(seen, total)[None]
        feeds |= {item.name: array for item, array in zip(caches, past, strict=True)}
        logits, *past = session.run(None, feeds)
        ids, seen = logits[:, -1].argmax(-1)[None], total
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s+(\d+)", status)[0])


def perplexity(folder: str, text: str, window: str) -> float:
    """Score every token but the first of each window, by the model's own loss."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = tokenizer(Path(text).read_text(encoding="utf-8"), return_tensors="pt").input_ids
    windows = [each for each in ids.split(int(window), dim=1) if each.shape[1] > 1]
    counts = [each.shape[1] - 1 for each in windows]
    with torch.no_grad():
        losses = [model(each, labels=each).loss.item() for each in windows]
    return math.exp(np.average(losses, weights=counts))


if __name__ == "__main__":
    for folder in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        site.addsitedir(folder)  # PyTorch's environment needs its .pth file run
    print(globals()[sys.argv[1]](*sys.argv[2:]))
