"""The name under which an uploaded file is stored."""

import pytest

from callup_comments.attachments.service import sanitize_file_name


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("log.txt", "log.txt"),
        ("../../etc/hosts", "hosts"),
        ("C:\\logs\\app.log", "app.log"),
        ("re\u0301sume\u0301.pdf", "résumé.pdf"),
        (" a\x1b\u202e.txt ", "a.txt"),
        (".env", ".env"),
        ("..", "file"),
        ("logs/", "file"),
    ],
)
def test_name_has_no_directory_or_control_character(name, expected):
    assert sanitize_file_name(name) == expected
