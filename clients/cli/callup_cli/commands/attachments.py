"""`callup attachment`, and the upload of a comment's files."""

import sys
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
lazy import mimetypes
lazy from email.message import Message

import click

from callup_cli.client import api
from callup_cli.client.responses import Attachment
from callup_cli.errors import ConflictError, InvalidInputError
from callup_cli.terminal import CONTROL_CHARACTERS
from callup_cli.ui import inputs, options
from callup_cli.ui.output import Group, format_count, print_result
from callup_contracts import limits


def validate_files(paths: Sequence[str]) -> None:
    """Call this before the first upload, so that an invalid file leaves no other file uploaded."""
    for path in paths:
        if not Path(path).is_file():
            raise InvalidInputError(f"Cannot attach {path}: there is no such file.")
        if Path(path).stat().st_size > limits.MAX_ATTACHMENT_BYTES:
            raise inputs.build_size_error(path, limits.MAX_ATTACHMENT_BYTES)


def upload_attachment(issue_key: str, path: str) -> Attachment:
    content = inputs.read_bytes(path, limits.MAX_ATTACHMENT_BYTES)
    media_type, compression = mimetypes.guess_type(path)
    content_type = media_type if media_type and not compression else "application/octet-stream"
    return api.upload_file(
        Attachment, f"/v1/issues/{issue_key}/attachments", content, content_type, name=Path(path).name
    )


attachment_group = Group(
    "attachment", help="Download a comment's files. `callup comment add --attach` uploads them."
)


@attachment_group.command("get")
@click.argument("attachment_id", metavar="ATTACHMENT", type=options.parse_key)
@click.option(
    "--to", "output_path", type=options.FILE_OR_STDIO, help="The output file. `-` is standard output."
)
def download_attachment(attachment_id: str, output_path: str | None) -> None:
    """Save an attachment, by its id, under its name in the current directory. No file is overwritten."""
    if output_path == "-" and sys.stdout.isatty():
        raise InvalidInputError(
            "The file may contain terminal control codes. Pipe it to a program, or name a file."
        )
    response = api.get_connection().send_request("GET", f"/v1/attachments/{attachment_id}", {})
    if output_path == "-":
        click.echo(response.content, nl=False)
        return
    path = Path(
        output_path or extract_safe_filename(response.headers.get("Content-Disposition", "")) or attachment_id
    )
    try:
        with path.open("xb") as file:
            file.write(response.content)
    except FileExistsError:
        raise ConflictError(f"{path} exists already. Name another file with --to.") from None
    size = len(response.content)
    print_result({"path": str(path), "size": size}, f"Saved {path}, {format_count(size, 'byte')}.")


def extract_safe_filename(content_disposition: str) -> str:
    """The name is untrusted, so the result is never a path, a hidden file or an option."""
    header = Message()
    header["Content-Disposition"] = content_disposition
    filename = CONTROL_CHARACTERS.sub("_", " ".join(header.get_filename("").split()))
    return PureWindowsPath(filename).name.lstrip(".-")
