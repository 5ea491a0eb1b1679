"""Exports a multilingual Whisper for `app.py`.

    python examples/transcribe/export.py whisper.pyxc [MODEL]

The default model is downloaded from huggingface.co on first use, about 150 MB.
"""

import json
import sys
from pathlib import Path

import transformers as hf

from pyxc.integrations.transformers import export


def main(folder: str, name: str = "openai/whisper-tiny") -> None:
    model = hf.WhisperForConditionalGeneration.from_pretrained(name)
    config = model.generation_config
    settings = {
        "context": model.config.max_target_positions,
        # The encoder has a position for each 20 ms.
        "seconds": model.config.max_source_positions // 50,
        "start": config.decoder_start_token_id,
        "languages": list(config.lang_to_id.values()),
        "task": [config.task_to_id["transcribe"], config.no_timestamps_token_id],
        "end": config.eos_token_id,
        "never": config.suppress_tokens,
        "never_first": config.begin_suppress_tokens,
    }
    export(model, folder, context=settings["context"])
    Path(folder, "settings.json").write_text(json.dumps(settings))
    tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(name).backend_tokenizer
    tokenizer.save(str(Path(folder, "tokenizer.json")))


if __name__ == "__main__":
    main(*sys.argv[1:])
