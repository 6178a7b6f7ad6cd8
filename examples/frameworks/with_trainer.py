"""A reader under the Hugging Face Trainer, which shuffles, splits and resumes by itself. Run it again to resume.

torchrun --standalone --nproc-per-node 2 with_trainer.py FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import torch
import toy
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments

from shardset.readers import Items


class Model(BertForSequenceClassification):
    """It takes "index" only to show which items each rank is given."""

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor, labels: torch.Tensor, index: Any) -> Any:
        output = super().forward(input_ids, attention_mask, labels=labels)
        toy.report(index, output.loss)
        return output


folder = Path(sys.argv[1])
names = {"tokens": "input_ids", "tokens.mask": "attention_mask", "label": "labels"}
reader = Items(folder / "data", rename=names, **toy.KEYS)
config = BertConfig(
    vocab_size=toy.VOCABULARY, hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=1
)
arguments = TrainingArguments(
    folder / "trainer",
    per_device_train_batch_size=toy.BATCH_SIZE,
    num_train_epochs=toy.EPOCHS,
    learning_rate=0.01,
    dataloader_drop_last=True,  # or the Trainer fills the ranks' last batches with repeated samples
    save_steps=1,
    save_total_limit=2,
    use_cpu=True,
    report_to="none",
    disable_tqdm=True,
)
trainer = Trainer(Model(config), arguments, train_dataset=reader, data_collator=reader.collate)
trainer.train(resume_from_checkpoint=any(folder.glob("trainer/checkpoint-*")))
trainer.accelerator.end_training()
