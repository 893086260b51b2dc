"""Send chats through Bespoke Curator."""

import json
import sys
from pathlib import Path

from bespokelabs import curator

# Its own CPU is the limit: 16 and 512 are no faster.
CONCURRENCY = 64


def main(url: str, chats: str, samples: str) -> None:
    llm = curator.LLM(
        # It works out no cost for a model that it has no price for, which saves it CPU.
        model_name="simulated",
        backend="openai",
        generation_params={"n": int(samples), "max_tokens": 512},
        backend_params={
            "base_url": url,
            "api_key": "none",
            "max_retries": 0,
            "max_concurrent_requests": CONCURRENCY,
            "max_requests_per_minute": 10**8,
            "max_tokens_per_minute": 10**12,
        },
    )
    llm(json.loads(Path(chats).read_text()))


if __name__ == "__main__":
    main(*sys.argv[1:])
