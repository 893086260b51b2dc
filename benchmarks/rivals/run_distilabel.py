"""Send chats through distilabel."""

import json
import os
import sys
from pathlib import Path

from distilabel.models import OpenAILLM
from distilabel.pipeline import Pipeline
from distilabel.steps import LoadDataFromDicts, StepResources
from distilabel.steps.tasks import ChatGeneration

# A batch's requests are in flight together, and a replica is a process. Smaller batches lose to
# the state that is saved after each, and larger ones gain nothing.
BATCH = 64
REPLICAS = min(os.cpu_count() or 1, 8)


def main(url: str, chats: str, samples: str) -> None:
    rows = [{"messages": chat} for chat in json.loads(Path(chats).read_text())]
    llm = OpenAILLM(
        model="simulated",
        base_url=url,
        api_key="none",
        max_retries=0,
        generation_kwargs={"max_new_tokens": 512},
    )
    with Pipeline(name="rate") as pipeline:
        LoadDataFromDicts(data=rows, batch_size=16 * BATCH) >> ChatGeneration(
            llm=llm,
            num_generations=int(samples),
            group_generations=True,
            add_raw_input=False,
            add_raw_output=False,
            input_batch_size=BATCH,
            resources=StepResources(replicas=REPLICAS),
        )
    pipeline.run(use_cache=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
