"""A tiny DistilBERT with random weights, and `Trainer` as the manual sets it up."""

import os
from unittest import mock

import torch
import transformers as hf
from accelerate.state import AcceleratorState

from examples import fine_tune
from tests.helpers import randint

DATA = [{"input_ids": randint(50, 8, seed=n), "labels": n % 2} for n in range(32)]


def tiny_distilbert(dropout):
    torch.manual_seed(0)
    rates = dict.fromkeys(["dropout", "attention_dropout", "seq_classif_dropout"], dropout)
    sizes = {"vocab_size": 50, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 32}
    return hf.DistilBertForSequenceClassification(hf.DistilBertConfig(**sizes, **rates))


def save_as_pretrained(folder):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = [*special, *fine_tune.THINGS, *fine_tune.OPINIONS[0]]
    hf.BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(folder)
    tiny_distilbert(dropout=0.1).save_pretrained(folder)


def trained(device, folder, resume=None, dropout=0, callbacks=None, **settings):
    """A `Trainer` after four steps, which has saved after two."""
    AcceleratorState._reset_state(reset_partial_state=True)
    with mock.patch.dict(os.environ, ACCELERATE_TORCH_DEVICE=device):
        settings |= {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "disable_tqdm": True}
        model, arguments = tiny_distilbert(dropout), hf.TrainingArguments(str(folder), **settings)
        trainer = hf.Trainer(
            model, arguments, train_dataset=DATA, eval_dataset=DATA, callbacks=callbacks
        )
        trainer.remove_callback(hf.PrinterCallback)
        trainer.train(resume and str(resume))
    assert model.device.type == device
    return trainer
