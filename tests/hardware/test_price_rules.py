"""Price files that could be misread, API prices, and the age of a price."""

import csv

import pytest

from inferplan import Deployment, InferplanError, Workload, estimate, price, simulate
from inferplan.answers.plan.market import market_of
from inferplan.hardware import instances, load_hardware, read_prices
from inferplan.hardware.ages import age_warnings
from inferplan.hardware.api_prices import ApiPrice, api_prices, listed_prices
from inferplan.hardware.commitments import term_prices
from inferplan.models.catalog import catalog_names
from inferplan.notes import kind_of


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "prices.csv").write_text(text, encoding="utf-8")
        return read_prices(tmp_path / "prices.csv")

    return read_text


def market(hardware=None, providers=None, prices=None, discount=0.0):
    found = market_of(hardware, providers, spot=False, prices=prices, discount=discount, ownership=None)
    return {each.label: each.usd_per_hour for each in found.machines}, list(map(kind_of, found.warnings))


@pytest.mark.parametrize(
    ("text", "prices"),
    [
        ("gpu;price\nl4;1,358", {"l4": 1.358}),
        ('gpu,price\nl4,"1,358"\nt4,"0,526"', {"l4": 1.358, "t4": 0.526}),
        ('gpu,price\nl4,1.358\nt4,"$1,358.00"', {"l4": 1.358, "t4": 1358}),
        ("gpu,count,price\nl40s,4,6\nl4,1,0.5\nt4,,0.2", {"4xl40s": 6, "l4": 0.5, "t4": 0.2}),
        ("gpu,GPU count,price per GPU-hour\nl40s,4.0,1.5", {"4xl40s": 6}),
        ("instance,gpus,price\ng6e.12xlarge,4,9", {"aws/g6e.12xlarge": 9}),
        ("cloud,gpu,gpus,price\nLambda Labs,h100,8,20", {"lambda/gpu_8x_h100_sxm5": 20}),
    ],
)
def test_marks_and_counts_are_read_right(read, text, prices):
    assert read(text) == prices


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('gpu,price\nl4,"$2,400"', "line 2: .* could be 2400 or 2.400"),
        ("gpu;price\nl4;$2,400", "could be 2400"),
        ("gpu;price\nl4;2.400\nt4;0,5", "could be 2400"),
        ("gpu;price\nl4;2,400\nt4;0.5", "could be 2400"),
        ("instance,count,price\ng6e.xlarge,3,5", "has 1 GPU, not 3"),
        ("gpu,count,price\nl4,few,5", "the count of GPUs"),
        ("provider,gpu,price\nacme,l4,5", "unknown provider"),
        ("provider,gpu,price\naws,rtx-4090,5", "no rtx-4090 at aws"),
    ],
)
def test_what_could_be_misread_is_refused(read, text, cause):
    with pytest.raises(InferplanError, match=cause):
        read(text)


def test_a_providers_card_prices_its_instances_unless_they_have_their_own(read):
    prices = read("provider,hardware,price\nlambda,gpu_2x_h100_sxm5,7\nlambda,h100,2.5")
    assert prices == {f"lambda/gpu_{count}x_h100_sxm5": usd for count, usd in {1: 2.5, 2: 7, 4: 10, 8: 20}.items()}


def test_the_faulty_files_of_the_corpus(corpus):
    with pytest.raises(InferplanError, match="could be 1358"):
        read_prices(corpus / "faults/prices_thousands.csv")
    assert read_prices(corpus / "faults/prices_gpu_count.csv") == {"8xh100-sxm": 23.92}
    assert read_prices(corpus / "faults/prices_provider_card.csv")["lambda/gpu_8x_h100_sxm5"] == 19.92


@pytest.mark.parametrize("hardware", [None, "h100"])
def test_with_a_provider_a_cards_price_goes_to_its_instances(hardware):
    prices, warnings = market(hardware, "aws", {"p5.4xlarge": 4, "h100": 0.3, "rtx-4090": 0.1})
    assert all(label.startswith("aws/") for label in prices)
    assert (prices["aws/p5.48xlarge"], prices["aws/p5.4xlarge"], warnings) == (2.4, 4, ["unused_prices"])


def test_a_card_also_stands_for_an_own_machine_of_them():
    assert market("h100", prices={"8xh100": 23.92})[0]["8xh100-sxm"] == 23.92


def test_a_discount_is_off_list_prices_only(tmp_path):
    own, listed = tmp_path / "own.toml", tmp_path / "listed.toml"
    own.write_text('base = "l4"\nusd_per_hour = 0.4\n', encoding="utf-8")
    listed.write_text('base = "l4"\n', encoding="utf-8")
    assert market(own, discount=0.5) == ({str(own): 0.4}, ["unused_discount"])
    assert market(listed, discount=0.5) == ({str(listed): load_hardware("l4").usd_per_hour / 2}, [])


def test_a_months_price_is_doubted():
    assert market("g6e.xlarge", prices={"g6e.xlarge": 1358})[1] == ["monthly_price"]


def test_cached_input_has_its_own_price():
    assert ApiPrice(1, 4, 0.1).usd_per_request(1000, 100, 0.8) == pytest.approx((200 + 80 + 400) / 1e6)
    assert ApiPrice(1, 4).usd_per_request(1000, 100, 0.8) == pytest.approx(1400 / 1e6)
    written = ApiPrice(1, 4, 0.1, 1.25)
    assert written.usd_per_request(1000, 100, 0.8) == pytest.approx((250 + 80 + 400) / 1e6)
    assert written.usd_per_request(1000, 100, 0.1) == pytest.approx(1400 / 1e6)  # caching would cost more


def test_apis_are_found_by_host_or_by_closed_model():
    assert [each.model for each in api_prices("Deep Infra", "qwen3-32b-fp8")] == ["qwen3-32b"]
    assert len({each.provider for each in api_prices("cheapest", "qwen3-32b")}) > 1
    assert [each.provider for each in api_prices("gpt-5.4-mini", "gpt2")] == ["openai"]
    for choice, cause in {"groq": "hosts are .*deepinfra", "openai": "gpt-5.4", (1, 2, 3): "the order is"}.items():
        with pytest.raises(InferplanError, match=cause):
            api_prices(choice, "qwen3-32b")


def test_the_price_tables_name_what_the_catalogs_have():
    assert {each.model for each in listed_prices()} - {None} <= set(catalog_names())
    assert {*term_prices("1y"), *term_prices("3y")} <= {each.label for each in instances()}


def test_term_prices_are_those_of_the_corpus(corpus):
    with (corpus / "hardware/commitments.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            for term in ("1y", "3y"):
                found = term_prices(term).get(f"{row['provider']}/{row['instance']}")
                assert (found.usd_per_hour if found else 0) == float(row[f"commit_{term}_usd_per_hour"] or 0)


@pytest.mark.parametrize(
    ("as_of", "today", "months"),
    [
        ("2026-07-20", "2027-01-20", None),
        ("2026-07-20", "2027-01-21", 6),
        ("2026-12", "2027-06-01", None),
        ("2026-12", "2028-01-15", 13),
        (None, "2040-01-01", None),
    ],
)
def test_a_price_is_old_after_six_months(monkeypatch, as_of, today, months):
    monkeypatch.setenv("INFERPLAN_TODAY", today)
    assert [text.split(" over ")[1].split()[0] for text in age_warnings("It", as_of)] == [str(months)] * bool(months)


@pytest.mark.parametrize("hardware", ["g6e.xlarge", "l40s"])
def test_every_answer_with_a_cost_warns_of_an_old_price(monkeypatch, hardware):
    def warned(deployment):
        return "old_price" in map(kind_of, estimate(deployment).warnings)

    listed = Deployment("llama-3.1-8b", hardware)
    assert not warned(listed)
    monkeypatch.setenv("INFERPLAN_TODAY", "2099-01-01")
    assert warned(listed)
    assert not warned(listed.replace(usd_per_hour=2))
    for answer in (simulate(listed, Workload(50, 5, requests=3)), price(listed, input_tokens=8000, output_tokens=2)):
        assert "old_price" in map(kind_of, answer.warnings)
