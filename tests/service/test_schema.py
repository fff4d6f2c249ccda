"""Schemathesis makes requests from the OpenAPI schema. Some get a real image, to reach the work."""

import os

import hypothesis
import pytest
import schemathesis
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.service.support import blobs, indexed, serving, upload

CHECKS = [
    schemathesis.checks.not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_schema_conformance,
]
N_EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", 6))  # For each route.
IMAGE = upload(blobs(1, 4)[0])


@pytest.fixture(scope="module")
def served(tmp_path_factory, paths):
    archive = indexed(tmp_path_factory.mktemp("schema") / "s.zarr", paths)
    with serving(archive, writable=True) as client:
        yield client


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_request_gets_a_500_or_an_undeclared_reply(served, mode):
    schema = schemathesis.openapi.from_dict(served.get("/openapi.json").json())
    answered = set()

    def check(operation):
        @hypothesis.settings(
            max_examples=N_EXAMPLES,
            derandomize=True,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            database=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(generation_mode=mode))
        def run(case):
            case.call_and_validate(base_url=str(served.base_url), checks=CHECKS)
            if case.media_type == "multipart/form-data":
                request = served.build_request("POST", case.path, params=case.query, files=IMAGE)
                request.read()
                reply = served.send(request)
                case.validate_response(reply, checks=CHECKS)
                answered.add((case.path, reply.status_code))

        run()

    for result in schema.get_all_operations():
        operation = result.ok()
        if mode.is_positive or operation.query or operation.path_parameters or operation.body:
            check(operation)
    assert ("/api/match", 200 if mode.is_positive else 422) in answered
