"""Finding private values in a text. Nothing here makes a network call.

A pattern proposes a value, and a library checks it. Math and code are full of long numbers, so
digits alone are never enough: they need a checksum, a phone number's layout, or a label.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import phonenumbers
from detect_secrets.plugins import (
    aws,
    azure_storage_key,
    basic_auth,
    discord,
    github_token,
    high_entropy_strings,
    jwt,
    mailchimp,
    npm,
    sendgrid,
    slack,
    square_oauth,
    stripe,
    twilio,
)
from stdnum import iban, luhn
from stdnum.us import ssn

from odqs_pipelines.jobs.publish.findings import Kind

# The spaces, dashes and full-width forms that mail programs and keyboards put in. Lengths are kept.
_TO_ASCII = {
    **dict.fromkeys(map(ord, "\u00a0\u2007\u2009\u202f\u3000"), " "),
    **dict.fromkeys([*range(0x2010, 0x2015), 0x2212], "-"),
    **{0xFEE0 + code: chr(code) for code in range(0x21, 0x7F)},
}

# The backslash of a line break or tab in JSON. The letter after it is no part of the next word.
_ESCAPE = r"\\(?=[nrt])"
# A number's edges: it is no part of a word, a price, a decimal or a calculation.
_START = r"(?<![A-Za-z\d$])(?<!\d[-+*^.])"
_END = r"(?![A-Za-wyz\d%]|[-+*^.:]\d| ?=)"
_LETTER = r"A-Za-z\u00c0-\u04ff"  # not \w, since some scripts put no space around an address
_DOMAIN = rf"(?:[{_LETTER}\d-]{{1,63}}\.){{1,8}}[{_LETTER}]{{2,24}}"
_EMAIL = rf"(?<![{_LETTER}\d_])(?:[DdOo]')?[{_LETTER}\d_.+%-]{{1,64}}(?:@|%40){_DOMAIN}"
_CARD = r"\d{4}(?P<gap>[ .-]?)(?:\d{4}(?P=gap)\d{4}(?P=gap)\d{4}|\d{6}(?P=gap)\d{4,5})"
_NORTH_AMERICAN = r"(?:1[ .-])?(?:\([2-9]\d\d\) ?\d{3}[ .-]|[2-9]\d\d([ .-])\d{3}\1)\d{4}"
_INTERNATIONAL = r"(?:\+|00(?=\d+ ))\d(?:[ ().-]{0,2}\d){6,16}"
# Not within a longer row of numbers, such as a zero-padded table's.
_NATIONAL = r"(?<!\d[ /])\(?0\d{1,5}\)?(?:[ ./-]\d{2,8}){1,4}+(?![ /]\d\d\b[ /]\d)"
_DIALLED = r"\(?\d(?:[ ()-]{0,2}\d){6,14}"
_IBAN = r"[a-z]{2}\d\d(?:[ -]?[a-z\d]){11,32}"
_ACCOUNT = r"(?:[a-z]{1,4}-?)?\d+(?:[ -]\d{2,}){0,7}"

# A form may have its value on the line below.
_BELOW = r"(?:(?<=:)\s{1,4})?"
_PHONE_LABEL = (
    r"(?:(?:phone|\btel\b|\bmobile|\bmy cell\b|\bcell:|\bfax|whatsapp"
    rf"|\b(?:call|text|reach|ring) (?:me|us|him|her|them)\b)[^\d\n]{{0,25}}?{_BELOW}|\bcall )"
)
_ACCOUNT_LABEL = (
    r"(?<![a-z])(?:account|acct|routing|card|sort code|iban|ssn|social security)"
    r"""(?:[ _]?(?:number|num|no\.?|id)(?: is| was| =)?)?["'*:# \t]{1,6}""" + _BELOW
)
_IS = r"""["'*]{0,2}(?: is:? | was | ?[:=]\*{0,2}(?:\r?\n|[ \t]{0,4}))"""
_PASSWORD_LABEL = rf"(?i:pass(?:word|wd|code|phrase){_IS})"
_KEY_LABEL = rf"(?i:(?:secret|token|(?:api|access|secret|private).?key){_IS})"
# Up to the next space or quote, unless it is a call, an index or a variable.
_WORD = r"""["'`*]{0,2}+(?!\$)(?P<value>[^\s"'`*,;()\[\]{}<>]{6,}+)(?![(\[])"""
# A password may also have punctuation inside it.
_PUNCTUATED = r"""["'`*]{0,2}+(?!\$)(?P<value>\w+[*,;][^\s"'`()\[\]{}<>]*[\w!])(?![\w(\[])"""
_ASKED_FOR = re.compile(
    r"(?i)\b(?:account|routing|card|phone|mobile|social security) number\b"
    # Many questions mention a password without asking for it.
    r"|(?:what(?:'s| is)|share|provide|confirm|tell me) (?:your|the) (?:\w+ )?(?:password|api key)"
)
_CODE = re.compile(r"(?<!\S)(?=\S{0,64}\d)(?:\(?\d[\d ()-]*\d(?!\w)|\S+)")

_VENDORS = (
    aws.AWSKeyDetector,
    azure_storage_key.AzureStorageKeyDetector,
    basic_auth.BasicAuthDetector,
    discord.DiscordBotTokenDetector,
    github_token.GitHubTokenDetector,
    jwt.JwtTokenDetector,
    mailchimp.MailchimpDetector,
    npm.NpmDetector,
    sendgrid.SendGridDetector,
    slack.SlackDetector,
    square_oauth.SquareOAuthDetector,
    stripe.StripeDetector,
    twilio.TwilioKeyDetector,
)
# Each country costs time, and together these have most of the layouts that begin with 0.
_COUNTRIES = (
    *("GB", "DE", "FR", "NL", "BE", "CH", "SE", "IE", "TR", "UA", "IL", "SA", "EG"),
    *("ZA", "NG", "IN", "PK", "CN", "JP", "KR", "ID", "PH", "VN", "AU", "NZ", "AR"),
)
_ENTROPY = high_entropy_strings.Base64HighEntropyString()


class Value(NamedTuple):
    kind: Kind
    text: str


class _Rule(NamedTuple):
    """A pattern proposes its group `value`, or its whole match, and `check` must accept that.

    A check that returns text narrows the value to it.
    """

    kind: Kind
    pattern: re.Pattern[str]
    check: Callable[[str], object] = bool


def _rule(kind: Kind, pattern: str, check: Callable[[str], object] = bool) -> _Rule:
    return _Rule(kind, re.compile(pattern, re.ASCII), check)


def in_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_TO_ASCII)


def digits_of(text: str) -> str:
    return re.sub("[^0-9]", "", text)


def _is_card(text: str) -> bool:
    digits = digits_of(text)
    issued = re.fullmatch(r"(?:[46]\d|5[1-5]|2[2-7]|35)\d{14}|3[47]\d{13}|3[068]\d{12}", digits)
    return bool(issued and luhn.is_valid(digits))


def _is_iban(text: str) -> bool:
    # The check by country would pass over a bank that is newer than the library's list.
    return iban.is_valid(text, check_country=False)


def _is_international(text: str) -> bool:
    try:
        number = phonenumbers.parse(re.sub("^00", "+", text))
    except phonenumbers.NumberParseException:
        return False
    verdict = phonenumbers.is_possible_number_with_reason(number)
    return verdict == phonenumbers.ValidationResult.IS_POSSIBLE


@lru_cache(maxsize=1024)
def _is_national(text: str) -> bool:
    """Whether one of the countries has this number, and groups its digits in this way."""
    grouped = phonenumbers.Leniency.STRICT_GROUPING
    return len(digits_of(text)) >= 9 and any(
        match.raw_string == text
        for region in _COUNTRIES
        for match in phonenumbers.PhoneNumberMatcher(text, region, grouped, max_tries=1)
    )


def _is_dialled(text: str) -> bool:
    """Whether digits that follow a word such as "call" are no price, count or date."""
    digits = digits_of(text)
    return bool(re.fullmatch(r"\d{3}-\d{4}", text)) or (
        9 <= len(digits) <= 15 and not digits.endswith("00000")
    )


def _is_long(text: str) -> bool:
    return len(digits_of(text)) >= 6


def _key_in(word: str) -> str | None:
    return word.rstrip(".?") if re.search(r"\d", word) and re.search("[A-Za-z]", word) else None


def _password_in(word: str) -> str | None:
    """Anything but a plain word, as in "the password is wrong"."""
    plain = re.fullmatch(r"(?:[A-Z]?[a-z_.-]+|[A-Z_.]+)[!?:]*", word)
    return None if plain else word.rstrip(".?")


def _is_random(text: str) -> bool:
    """Whether it has high entropy, and not just because it spells out the alphabet."""
    changes = len(re.findall(r"[a-z][A-Z\d]", text))
    return changes >= 4 and _ENTROPY.calculate_shannon_entropy(text) > _ENTROPY.entropy_limit


def _leading(check: Callable[[str], bool]) -> Callable[[str], str | None]:
    """Find the longest run of leading groups that passes. What follows a number looks like more."""

    def leading(text: str) -> str | None:
        ends = [group.end() for group in re.finditer(r"\w+", text)]
        return next((text[:end] for end in reversed(ends) if check(text[:end])), None)

    return leading


_KEYS = (
    *(_Rule(Kind.SECRET, pattern) for vendor in _VENDORS for pattern in vendor.denylist),
    # The library lacks these providers' keys.
    _rule(
        Kind.SECRET,
        r"(?<![\w-])(?:sk-|hf_|gsk_|xai-|AIza|github_pat_|glpat-)[\w-]{20,}",
        re.compile(r"[a-z][A-Z]|\d[a-z]").search,
    ),
    _rule(Kind.SECRET, r"[\w+/-]{32,}=*", _is_random),
)
_LABELLED_SECRETS = (
    _rule(Kind.SECRET, r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*-----|\Z)"),
    _rule(Kind.SECRET, rf"""{_PASSWORD_LABEL}["'](?P<value>[^\s"'<{{$*\[]{{6,}})["']"""),
    _rule(Kind.SECRET, _PASSWORD_LABEL + _WORD, _password_in),
    _rule(Kind.SECRET, _PASSWORD_LABEL + _PUNCTUATED, _key_in),
    _rule(Kind.SECRET, rf"(?:{_KEY_LABEL}|\bBearer ){_WORD}", _key_in),
)
_NUMBERS = (
    # Lookaheads let proposals overlap, so that a wrong one does not hide the value after it.
    _rule(Kind.CARD, rf"{_START}(?=(?P<value>{_CARD}){_END})", _is_card),
    _rule(Kind.ACCOUNT, rf"(?i)\b(?=(?P<value>{_IBAN}))", _leading(_is_iban)),
    _rule(Kind.ACCOUNT, rf"{_START}\d{{3}}-\d\d-\d{{4}}{_END}", ssn.is_valid),
    _rule(Kind.ACCOUNT, rf"(?i){_ACCOUNT_LABEL}(?P<value>{_ACCOUNT}){_END}", _is_long),
    _rule(Kind.PHONE, rf"(?<![)\]]){_START}{_INTERNATIONAL}{_END}", _leading(_is_international)),
    _rule(Kind.PHONE, _START + _NORTH_AMERICAN + _END),
    _rule(Kind.PHONE, _START + _NATIONAL + _END, _leading(_is_national)),
    _rule(Kind.PHONE, rf"(?i){_PHONE_LABEL}{_START}(?P<value>{_DIALLED}){_END}", _is_dialled),
)
# Rules, under a quick test without which none of them can match. Most texts pass none.
# Where two rules find one value, the earlier names its kind.
_RULES = {
    re.compile(r"\S{20}|://"): _KEYS,
    re.compile(r"pass|secret|token|key|bearer"): _LABELLED_SECRETS,
    re.compile("@|%40"): (_rule(Kind.EMAIL, rf"(?<!{_ESCAPE}){_EMAIL}"),),
    re.compile(r"\d(?:[ ()./-]{0,2}\d){5}"): _NUMBERS,
}


@lru_cache(maxsize=1024)
def find(text: str) -> tuple[Value, ...]:
    """The private values in a text. They may overlap."""
    text = in_ascii(text)
    readings = dict.fromkeys([text, re.sub(rf"{_ESCAPE}.", " ", text)])
    return tuple(value for reading in readings for value in _found_in(reading))


def labelled_by(question: str, reply: str) -> Iterator[str]:
    """The reply's numbers and codes, under each label that the question asks for."""
    for label in set(_ASKED_FOR.findall(question)):
        yield from (f"{label}: {code}" for code in _CODE.findall(in_ascii(reply)))


def _found_in(text: str) -> Iterator[Value]:
    lower = text.lower()
    rules = (rule for hint, rules in _RULES.items() if hint.search(lower) for rule in rules)
    return (value for rule in rules for value in _matches(rule, text))


def _matches(rule: _Rule, text: str) -> Iterator[Value]:
    for match in rule.pattern.finditer(text):
        proposed = match.groupdict().get("value") or match[0]
        if found := rule.check(proposed):
            yield Value(rule.kind, found if isinstance(found, str) else proposed)
