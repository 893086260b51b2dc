import json

import pytest

from odqs_pipelines.jobs.publish.privacy import PrivateValues

# Keys are put together here, so that no scanner of repositories takes them for real ones.
RANDOM = "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL"
PRIVATE_KEY = (
    "-----BEGIN RSA PRIVATE" + " KEY-----\r\nMIIB\r\nAQAB\r\n-----END RSA PRIVATE KEY-----"
)


def redacted(data):
    return PrivateValues(data).redacted(data, set())


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("EMAIL", "Write to {}.", "jo.o+shop@mail.example.co.uk"),
        ("EMAIL", "<{}>", "jörg@bücher.example"),
        ("EMAIL", "请" * 70 + "{}谢谢", "jo@example.com"),
        ("EMAIL", "{}", "jo＠example.com"),
        ("EMAIL", "{}", "İlker@example.com"),
        ("EMAIL", "Ask {}", "o'brien@example.com"),
        ("EMAIL", "example.com/?to={}&page=2", "jo%40example.com"),
        # In JSON, as a kept column that holds a mapping is.
        ("EMAIL", r'"Regards,\n{}"', "jo@example.com"),
        ("PHONE", r'"Regards,\r\n{}"', "415-555-0132"),
        ("CARD", r'"Pay with\t{}"', "4111 1111 1111 1111"),
        ("SECRET", r'"Use\n{}"', "sk-" + RANDOM[:22]),
        # In a form.
        ("PHONE", "Phone:\r\n{}", "4155550132"),
        ("ACCOUNT", "Account number:\n{}", "20413377"),
        ("ACCOUNT", "Account number\t{}", "20413377"),
        ("SECRET", "Password:\n{}", "hunter22"),
        ("SECRET", "Password:   {}, thanks", "Tr0ub;4dor&3"),
        ("PHONE", "It is **{}**.", "(415) 555-0132"),
        ("PHONE", "{}x12", "555.123.4567"),
        ("PHONE", "Try {}", "415\u2011555\u20110132"),
        ("PHONE", "Try {} 24 hours a day", "+44\u00a020\u00a07946\u00a00958"),
        ("PHONE", "电话{}。", "+8613123456789"),
        ("PHONE", "Try {}, please", "020 7946 0958"),
        ("PHONE", "Try {}.", "06 12 34 56 78"),
        ("PHONE", "My phone number is {}.", "4155550132"),
        ("PHONE", "Call {}", "555-0132"),
        ("CARD", "In 2024 {} 12/27", "4111 1111 1111 1111"),
        ("CARD", "3,{},ok", "5555555555554444"),
        ("CARD", "Amex {}.", "3782 822463 10005"),
        ("ACCOUNT", "Pay {} from May", "BE68 5390 0754 7034"),
        ("ACCOUNT", "{}", "de89370400440532013000"),
        ("ACCOUNT", "Mine is {}.", "536-90-4399"),
        ("ACCOUNT", "Acct #{}", "20413377"),
        ("ACCOUNT", "**Account number:** {}", "AC-204-13377"),
        ("SECRET", "I set {}.", "AKIA" + "IOSFODNN7EXAMPLE"),
        ("SECRET", "I set {}.", f"ghp_{RANDOM}abcd"),
        ("SECRET", "I set {}.", "hf_" + "aBcD" * 8),
        ("SECRET", "I set {}.", RANDOM),
        ("SECRET", "Authorization: Bearer {}", "0a1b2c3d4e5f"),
        ("SECRET", "API_KEY={}\nDEBUG=1", "0a1b2c3d4e5f"),
        ("SECRET", '{{"password": "{}"}}', "swordfish"),
        ("SECRET", "My password is {}.", "Hunter2!"),
        ("SECRET", "postgres{}/shop", "://me:hunter@db.example.com"),
        ("SECRET", "Here:\n{}\nThanks", PRIVATE_KEY),
    ],
)
def test_a_value_is_replaced_whole_and_once(kind, text, value):
    clean = text.format(f"[{kind}_1]")
    assert redacted(text.format(value)) == clean
    assert not PrivateValues(clean)


@pytest.mark.parametrize(
    "text",
    [
        "2147483647, 1000000007 and 4155550132",
        "pi is 0.4111111111111111, and 4111111111111112 is even",
        "5+14155550132 and 900-300-1200=-600",
        "On 01-02-2020 10:30, or 2020-01-02, from 192.168.100.200",
        "The phone costs $1200000000, and her account is 2500000 dollars",
        'all(c in "0123456789" for c in text)',
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789",
        "The password is wrong! password = input(), token = words2[0], password: $PASSWORD",
        "06 12 34 56 78 09 01 22 45 03 17 08",
        "for c in password:\n    count1 += 1",
        "y = A@B, and 3 apples @ 2.50",
        "sk-learn-has-a-rather-long-name-here",
    ],
)
def test_ordinary_numbers_and_code_are_left(text):
    assert not PrivateValues(text)


def test_a_value_is_known_by_its_column_and_then_in_any_grouping():
    row = {"phone": 4155550132, "order": 4155550133, "text": "Is 415 5550132 yours?"}
    assert redacted(row) == {"phone": None, "order": 4155550133, "text": "Is [PHONE_1] yours?"}


@pytest.mark.parametrize(("file", "flagged"), [("gsm8k/test", []), ("mbpp/mbpp", [773])])
def test_public_tasks_are_flagged_only_for_the_addresses_in_one(shared_data, file, flagged):
    rows = map(json.loads, (shared_data / f"{file}.jsonl").read_text().splitlines())
    assert [index for index, row in enumerate(rows) if PrivateValues(row)] == flagged
