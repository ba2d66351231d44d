"""Prints whether each document is valid under an XSD."""

import json
import sys

import xmlschema


def main(xsd: str, documents: list[str]) -> None:
    schema = xmlschema.XMLSchema(xsd, allow="local")
    print(json.dumps([schema.is_valid(document) for document in documents]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
