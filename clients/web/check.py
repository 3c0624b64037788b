"""Generates the API's types from the current OpenAPI document, then type-checks and lints the page."""

import json

from build import GENERATED_DIRECTORY, WEB_DIRECTORY, install_dependencies, write_contract_constants
from callup_comments.app import create_app
from nodejs import run_npm

install_dependencies()
write_contract_constants()
(GENERATED_DIRECTORY / "openapi.json").write_text(json.dumps(create_app().openapi()))
run_npm("run", "--silent", "check", cwd=WEB_DIRECTORY)
