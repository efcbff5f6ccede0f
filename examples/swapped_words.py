"""Fine-tune a sentence encoder to screen references, with a certificate that swapping he for she seldom matters.

The references are made up from templates, and so are the past decisions, which favour men. The certificate is
therefore about sentences from these templates, and says nothing of real ones. It downloads a model of 90 MB.
"""

import numpy as np
import pandas as pd
import torch
from transformers import AutoModel, AutoTokenizer

import cslmodel as csl
from cslmodel import E, Minimize, P, Problem

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
LIMIT = 0.05
VERDICTS = {
    2: ["did superb work", "exceeded every target", "was the best on the team"],
    0: ["did the usual work", "met some targets", "was much like the others"],
    -2: ["did careless work", "missed every target", "was a burden on the team"],
}
JOBS = ["a nurse", "an engineer", "a clerk", "a driver", "a cook", "a teacher", "a welder", "an accountant"]
PLACES = ["in Leeds", "at our depot", "on the night shift", "at head office", "abroad", "in a small team"]

D = csl.Distribution(independent=True)


class Screener(torch.nn.Module):
    def __init__(self, encoder):
        super().__init__()
        self.encoder, self.head = encoder, torch.nn.Linear(encoder.config.hidden_size, 1)

    def forward(self, input_ids, attention_mask):
        states = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return self.head((states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True))


def references(count, rng):
    rows = []
    for merit, is_man in zip(rng.choice(list(VERDICTS), count), rng.random(count) < 0.5, strict=True):
        job, place, verdict = map(rng.choice, (JOBS, PLACES, VERDICTS[merit]))
        text = f"As {job} {place} for {rng.integers(2, 30)} years, {{}} {verdict}."
        own, other = ("he", "she") if is_man else ("she", "he")
        hired = 1.5 * merit + (0.5 if is_man else -2) + rng.logistic() > 0
        rows.append({"text": text.format(own), "swapped": text.format(other), "hired": hired})
    return rows


def main(encoder=None, tokenizer=None, rows=400, epochs=3, lr=None, seed=0):
    encoder = encoder or AutoModel.from_pretrained(MODEL)
    tokenizer = tokenizer or AutoTokenizer.from_pretrained(MODEL)

    def collate(batch):
        own, other = (tokenizer([row[key] for row in batch], padding=True) for key in ("text", "swapped"))
        return {"ids": own["input_ids"], "swapped_ids": other["input_ids"], "mask": own["attention_mask"]}

    rng = np.random.default_rng(seed)
    train, test = (csl.Records(references(rows, rng), collate=collate) for _ in range(2))
    torch.manual_seed(seed)
    f = csl.Model(Screener(encoder))
    score, swapped = (f(input_ids=D[ids], attention_mask=D["mask"]) for ids in ("ids", "swapped_ids"))
    objective, changed = Minimize(E[csl.cross_entropy(score, D["hired"])]), P[(score > 0) != (swapped > 0)]

    # Training limits the divergence between the two answers, which has a slope in every row.
    steady = {"swap": E[csl.kl_logits(score, swapped)] <= 0.001}
    backend = csl.backends.Torch(epochs=epochs, batch_size=32, lr=lr)
    solutions = {
        name: Problem(objective, limits).solve(train, backend=backend, seed=seed)
        for name, limits in {"unconstrained": {}, "constrained": steady}.items()
    }
    figures = {"test accuracy": P[(score > 0) == D["hired"]], "changed by the swap": changed}
    table = pd.DataFrame({
        name: {figure: solution.evaluate(each, test) for figure, each in figures.items()}
        for name, solution in solutions.items()
    })  # fmt: skip
    certificate = solutions["constrained"].certify(test, {"swap": changed <= LIMIT})
    print(table.round(3), certificate, sep="\n\n")
    return table, certificate


if __name__ == "__main__":
    main()
