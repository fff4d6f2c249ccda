"""Which server gets which option. No file system is made here."""

import pytest

from streampca.errors import StreamPCAError
from streampca.io.filesystems import fsspec_options, options_for

S3, GS, WEB = "s3://b/x", "gs://b/x", "https://a.test/x"
KEYS = {"key": "k", "secret": "s"}
ENDPOINT = {"endpoint_url": "https://e.test"}
HEADERS = {"headers": {"Authorization": "Bearer t"}}


@pytest.mark.parametrize(
    ("for_s3", "for_gs", "for_web"),
    [
        ({"anon": True}, {"token": "anon"}, HEADERS),
        (KEYS | ENDPOINT | {"token": "session"}, {"project": "p"}, HEADERS),
        (KEYS | ENDPOINT, {"token": "/keys/account.json"}, {}),
        (KEYS, {"token": "ya29.raw"}, {}),
        (KEYS, {"token": {"private_key": "k"}}, {}),
        (KEYS | ENDPOINT, {"token": "anon"}, {}),
        ({}, {"token": "raw"}, {}),
        ({"client_kwargs": ENDPOINT | {"aws_secret_access_key": "s"}}, {}, {}),
        ({}, {}, {"client_kwargs": HEADERS}),
    ],
)
def test_plain_options_reach_only_the_protocol_that_they_are_for(for_s3, for_gs, for_web):
    options = for_s3 | for_gs | for_web
    assert [options_for(url, options) for url in (S3, GS, WEB)] == [
        for_s3,
        for_gs,
        for_web,
    ]


@pytest.mark.parametrize(
    ("options", "served", "refused"),
    [
        (ENDPOINT, S3, GS),
        (ENDPOINT | {"token": "account.json"}, S3, GS),
        (ENDPOINT | {"token": "anon"}, GS, S3),
    ],
)
def test_an_endpoint_that_could_be_either_back_ends_is_refused(options, served, refused):
    assert options_for(served, options)["endpoint_url"] == "https://e.test"
    assert options_for(WEB, options) == {}
    with pytest.raises(StreamPCAError, match="for S3 or for GCS"):
        options_for(refused, options)
    assert "endpoint_url" not in options_for(refused, options | {refused[:2]: {}})


def test_sections_name_a_protocol_a_bucket_or_a_host():
    options = {"anon": True, "s3": ENDPOINT, "s3://own/": KEYS | {"anon": False}}
    options |= {"gcs": {"token": "t"}, "https://a.test": HEADERS}
    expected = {
        "s3a://owner/x": ENDPOINT | {"anon": True},
        "s3://own/x": ENDPOINT | KEYS | {"anon": False},
        GS: {"token": "t"},
        "https://A.test?q": HEADERS,
        "http://a.test/x": {},
        "https://a.test:8443/x": {},
        "https://a.test.b.test/x": {},
        "https://a.test@b.test/x": {},
        "abfs://c/x": {"anon": True},
    }
    assert {url: options_for(url, options) for url in expected} == expected
    with pytest.raises(StreamPCAError, match=r"Give them for s3://own\.$"):
        options_for(S3, {"s3://own/folder": KEYS})


def test_each_link_of_a_chain_gets_its_own_section():
    options = {"cache_storage": "/c", "s3": KEYS, "gs": {"token": "t"}}
    settings = fsspec_options(f"simplecache::{S3}", options)
    assert settings == {"cache_storage": "/c", "s3": KEYS, "use_listings_cache": False}
