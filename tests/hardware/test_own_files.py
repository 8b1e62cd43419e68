import random
from pathlib import Path

import pytest

from inferplan.errors import InferplanError
from inferplan.hardware import load_hardware, read_prices

EXAMPLE = Path(__file__).parents[2] / "examples/hardware.toml"
PRICES = {"aws/g6e.xlarge": 1.17, "h100-sxm": 2.1}


@pytest.fixture
def saved(tmp_path):
    def save(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return str(tmp_path / name)

    return save


def test_the_example_amends_a_catalog_card():
    machine = load_hardware(EXAMPLE)
    assert (machine.name, machine.title, machine.count) == ("rtx-3090", "Lab workstation", 2)
    assert (machine.bandwidth_gb_s, machine.link, machine.link_gb_s) == (936, "nvlink", 56.25)
    assert machine.usd_per_hour == 0.35 and "your own" in machine.price_note
    assert load_hardware(machine.label) == machine


def test_a_machine_from_nothing(saved):
    text = 'memory_gb = 32\r\nbandwidth_gb_s = 170\r\ntflops_16 = 20\r\nstack = "Metal"\r\n'
    machine = load_hardware(saved("m6.toml", text, "utf-16"))
    assert (machine.name, machine.memory_gib, machine.unified, machine.link) == ("m6", 32, True, "none")
    assert machine.usd_per_hour is None


def test_what_follows_from_a_changed_key(saved):
    machine = load_hardware(saved("a.toml", 'base = "g6e.12xlarge"\ncount = 2\nmemory_gb = 24\npcie_gb_s = 8'))
    assert machine.usd_per_hour == pytest.approx(10.4926 / 2)
    assert (machine.memory_gib, machine.link_gb_s, machine.instance) == (24, 8, None)
    assert load_hardware(saved("b.toml", 'base = "h100"\nlink = "pcie"')).link_gb_s == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory_gb = 24", "missing bandwidth_gb_s, tflops_16"),
        ('base = "h100"\nbandwith_gb_s = 1', "nearest: bandwidth_gb_s"),
        ('base = "h100"\nusd_per_hour = 0', "usd_per_hour must be"),
        ('base = "h100"\ncount = "two"', "count must be"),
        ('base = "this"', "unknown hardware"),
        ('format_version = 2\nbase = "h100"', "only version 1"),
        ("base = h100", "not valid TOML"),
    ],
)
def test_a_bad_machine_file_is_refused_by_name(saved, text, message):
    with pytest.raises(InferplanError, match=rf"mine\.toml.*{message}"):
        load_hardware(saved("mine.toml", text))


def test_any_machine_file_gives_hardware_or_an_error(saved):
    rng = random.Random(2)
    keys = ["name", "memory_gb", "count", "link", "link_gb_s", "stack", "unified", "gpu_share", "compute_capability"]
    values = ["2", "0.5", "nan", "inf", "-1", "true", '"pcie"', '""', "[1]", "{a = 1}", "2026-01-01", "9" * 50]
    read = 0
    for _ in range(300):
        start = rng.choice(['base = "m4"', 'base = "l4"', "bandwidth_gb_s = 9\ntflops_16 = 1"])
        lines = [f"{key} = {rng.choice(values)}" for key in rng.sample(keys, 2)]
        try:
            read += load_hardware(saved("any.toml", "\n".join([start, *lines]))).memory_gib > 0
        except InferplanError as error:
            assert "any.toml" in str(error)
    assert read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", 'format_version = 1\n"g6e.xlarge" = 1.17\nh100 = 2.1'),
        ("a.toml", '[usd_per_hour]\ng6e.xlarge = 1.17\nH100 = "$2.10"'),
        ("a.csv", "hardware,usd_per_hour\ng6e.xlarge,1.17\nh100,2.1\n"),
        ("a.csv", "g6e.xlarge,1.17\nh100,2.1"),
        ("a.csv", "\ufeffsep=;\r\nInstance;Price;Note\r\ng6e.xlarge;1,17 $;reserved\r\n;;\r\nh100;2,10;\r\n"),
        ("a.csv", "Our prices, 2026\n\nPrice\tProvider\tName\n$1.17\taws\tg6e.xlarge\nUSD 2.10\t\th100\n"),
    ],
)
def test_prices_as_people_save_them(saved, name, text):
    assert read_prices(saved(name, text)) == PRICES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hardware,price\nh100,2\nh1000,3", "line 3: unknown hardware"),
        ("hardware,price\nh100,", "line 2: the price must be"),
        ("hardware,price\nh100,0", "line 2: the price must be"),
        ("hardware,price\nh100,\u20ac2", "line 2: the price must be"),
        ("hardware,price\nh100,2,10", "line 2: more cells"),
        ("hardware,price\nh100,2\nh100-sxm,3", "line 3: h100-sxm already has"),
        ("hardware,monthly\nh100,2000", "needs the columns"),
        ("hardware,price\n", "no prices"),
    ],
)
def test_bad_prices_are_refused_by_line(saved, text, message):
    with pytest.raises(InferplanError, match=message):
        read_prices(saved("prices.csv", text))


def test_any_price_list_gives_prices_or_an_error(saved):
    rng = random.Random(3)
    parts = ["h100,2\n", "l4", ",", ";", "\n", '"', "1.5", "price", "hardware", "#", "$", "\t", "9" * 400]
    read = 0
    for _ in range(300):
        try:
            prices = read_prices(saved("any.csv", "".join(rng.choices(parts, k=rng.randint(0, 5)))))
        except InferplanError:
            continue
        read += 1
        assert all(0 < price <= 1e6 for price in prices.values())
    assert read
