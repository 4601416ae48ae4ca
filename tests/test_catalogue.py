"""Every method and every metric on every modality, and the manual's tables of them."""

import pytest

from tests.catalogue import BOARDS, DOCS, documented, names, statuses, with_tables, working

PAGES = [(DOCS / name).read_text() for name in ("methods.md", "metrics.md")]
RUNS_ON = documented("".join(PAGES))
EVERYTHING = {(kind, name) for kind in ("method", "metric") for name in names(kind)}


@pytest.mark.parametrize("modality", BOARDS)
def test_each_pair_works_or_says_why_it_does_not_apply(modality):
    found = statuses(modality)
    assert set(zip(found["kind"], found["name"], strict=True)) == EVERYTHING
    unscored = found[found["value"].isna()]
    assert unscored.loc[~unscored["status"].str.match(r"(not applicable|undefined): \S+ "), "status"].empty
    idle = EVERYTHING - working(found)
    refused = unscored[unscored["status"].str.startswith("not applicable")]
    assert idle <= set(zip(refused["kind"], refused["name"], strict=True))
    assert working(found) == {key for key, modalities in RUNS_ON.items() if modality in modalities}


def test_the_manual_s_tables_are_the_registry_s():
    """If not, run `python -m tests.catalogue`."""
    assert RUNS_ON.keys() == EVERYTHING
    assert [with_tables(page, RUNS_ON) for page in PAGES] == PAGES
