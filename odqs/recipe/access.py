"""Where a role's server is, which key it gets, and what it is known to charge."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from pydantic import SecretStr

from odqs.core.errors import InputError
from odqs.recipe.keys import Prices, Role, plain_url

_OPENAI, _URL_VARIABLE = "https://api.openai.com/v1", "OPENAI_BASE_URL"
# Few enough for a provider's lowest tier, which is the one that a dialogue falls in.
_TOKENS = 1000


class Access(NamedTuple):
    """A key travels with its address, so that it never goes to another provider."""

    url: str
    key: SecretStr | None = None


def address_of(role: Role) -> str:
    try:
        return plain_url(role.base_url or os.environ.get(_URL_VARIABLE, "").strip()) or _OPENAI
    except ValueError as error:
        raise InputError(f"{_URL_VARIABLE}: {error}.") from None


def access_here(role: Role) -> Access | None:
    """The address and key in this process's environment. None if that holds neither."""
    key = os.environ.get(role.api_key_env, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{role.api_key_env} has a line break or another character that no key has. "
            "Set it to the key alone."
        )
    if key or (not role.base_url and os.environ.get(_URL_VARIABLE, "").strip()):
        return Access(address_of(role), SecretStr(key) if key else None)
    return None


def listed_prices(role: Role) -> Prices | None:
    """The prices that genai-prices has for this model at this address, at the dearest hour."""
    if role.engine != "openai" and not role.base_url:
        return None
    from genai_prices import Usage, calc_price

    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]

    def a_million(**tokens: int) -> float:
        price = partial(calc_price, Usage(**tokens), role.model, provider_api_url=address_of(role))
        most = max(price(genai_request_timestamp=hour).total_price for hour in hours)
        return round(float(most) * 1e6 / _TOKENS, 6)

    with suppress(LookupError):
        return Prices(
            input=a_million(input_tokens=_TOKENS),
            output=a_million(output_tokens=_TOKENS),
            cached_input=a_million(input_tokens=_TOKENS, cache_read_tokens=_TOKENS),
        )
    return None
