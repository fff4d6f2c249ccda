"""The library and the command line mirror each other, and every keyword is spelled out."""

import inspect
from dataclasses import fields

import numpy as np
import pytest

import streampca
from streampca import Archive
from streampca.ingest import IngestOptions
from streampca.networks import NetworkChoice
from streampca.recipe import RecipeOptions
from streampca.search.options import METRICS, SPACES
from streampca.service import Limits
from streampca_cli.main import cli


def keywords(function):
    return inspect.signature(function).parameters


def defaults(name):
    return {key: one.default for key, one in keywords(getattr(Archive, name)).items()}


def test_no_method_hides_its_keywords():
    methods = dict(inspect.getmembers(Archive, inspect.isfunction))
    public = {name: keywords(method) for name, method in methods.items() if name[0] != "_"}
    assert {"serve", "watch", "classify"} <= public.keys()
    for name, parameters in public.items():
        assert not [p for p in parameters.values() if "VAR" in p.kind.name], name


@pytest.mark.parametrize("name", sorted(set(cli.list_commands(None)) - {"completion"}))
def test_each_option_of_a_command_is_a_keyword_of_its_method(name):
    # `--dry-run` is the method `plan`, and the limits of `serve` are one record.
    elsewhere = {"as_json", "dry_run", *keywords(streampca.open), *vars(Limits())}
    parameters = cli.get_command(None, name).params
    options = {one.name for one in parameters if one.param_type_name == "option"}
    assert options - elsewhere <= defaults(name).keys()


def test_the_command_line_offers_every_metric_and_space():
    types = {one.name: one.type for one in cli.get_command(None, "match").params}
    assert (types["metric"].choices, types["space"].choices) == (METRICS, SPACES)


@pytest.mark.parametrize(
    ("name", "like", "but"),
    [
        ("index", "ingest", ()),
        ("index", "fit", ()),
        ("index", "update", ()),
        ("plan", "fit", ()),
        ("plan", "ingest", ("sources", "accept")),
        ("watch", "index", ("sources", "accept")),
        ("classify", "iter_classify", ()),
    ],
)
def test_a_method_has_the_keywords_and_defaults_of_those_that_it_stands_for(name, like, but):
    wanted = {key: default for key, default in defaults(like).items() if key not in but}
    assert wanted.items() <= defaults(name).items()


def test_each_keyword_of_ingest_has_an_option_to_go_to():
    options = {field.name for field in (*fields(IngestOptions), *fields(RecipeOptions))}
    assert defaults("ingest").keys() - {"self", "sources", *keywords(NetworkChoice)} <= options


def test_watch_passes_its_keywords_on(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in/a.npy", np.random.default_rng(0).integers(0, 256, (9, 8, 8), np.uint8))
    archive = Archive(tmp_path / "s.zarr")
    model = next(archive.watch(tmp_path / "in", settle_s=0, k=2, size=(4, 6))).model
    assert (model.n_components, model.shape) == (2, (6, 4))
