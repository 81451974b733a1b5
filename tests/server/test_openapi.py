import re

import orjson
import pytest
from jsonschema import Draft202012Validator

from rejoinder.server.errors import ApiError
from rejoinder.server.wires.openapi import document
from tests.server.samples import REQUESTS, parse, rendered

DOCUMENT = document()
SCHEMAS = DOCUMENT["components"]["schemas"]


def validator(name):
    return Draft202012Validator(DOCUMENT | {"$ref": f"#/components/schemas/{name}"})


def test_the_document_is_consistent():
    text = orjson.dumps(DOCUMENT).decode()
    assert set(re.findall(r"#/components/schemas/(\w+)", text)) == set(SCHEMAS)
    names = re.findall(r'"operationId":"(\w+)"', text)
    assert len(names) == len(set(names)) == sum(map(len, DOCUMENT["paths"].values()))
    for schema in SCHEMAS.values():
        Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize("request_", REQUESTS)
def test_it_describes_what_is_read_and_written(request_):
    create = parse(request_)
    validator("CreateResponse").validate(request_ | create.options)
    output = [{"id": "a", **item.listed} for item in create.items if item.kind != "reference"]
    response = rendered(options=create.options, output=output, usage=[1, 2])
    validator("Response").validate(response)
    assert response.keys() <= SCHEMAS["Response"]["properties"].keys()
    validator("Error").validate(orjson.loads(ApiError("not_found", "Gone.").body()))
