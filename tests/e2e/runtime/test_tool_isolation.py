"""What the real tools load by themselves. Each file that must not reach the model contains `LEAK-`."""

import base64
import json
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support.computer import REAL_TOOLS, Computer
from tests.support.model_server import BuiltinToolCall, ReadFileCall, ShellCall, TextReply
from tests.support.repositories import create_repository, run_git, write_files

for_all_tools = pytest.mark.parametrize("tool", REAL_TOOLS)
INSTRUCTION_NAMES = ("CLAUDE.md", "AGENTS.md", "GEMINI.md")
INSTRUCTION_FILE_BY_TOOL = {
    "claude": "CLAUDE.md",
    "codex": "AGENTS.md",
    "opencode": "AGENTS.md",
    "gemini": "GEMINI.md",
}
CONFIG_DIRECTORIES = (".claude", ".codex", ".gemini", ".opencode", ".agents", ".config/opencode")


def format_skill(name):
    """Codex lists skills by name only, so the name is the marker."""
    return f"---\nname: {name}\ndescription: A skill.\n---\nDo it.\n"


def create_project(directory, files, links):
    create_repository(directory, files)
    for name, target in links.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).symlink_to(target)
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Add links")
    return {"name": "P", "repository": str(directory)}


def find_leaks(script):
    return sorted(
        {leak for request in script.requests for leak in re.findall(r"LEAK-[\w./-]+", request.text)}
    )


def read_tool_files(home):
    """Every file of the owner's, except OpenCode's log and caches."""
    paths = [
        home / ".claude.json",
        *(path for name in CONFIG_DIRECTORIES for path in (home / name).rglob("*")),
    ]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def add_personal_configuration(computer):
    home, marker_file = computer.home, computer.root / "personal-command-ran"
    files = {}
    for directory in CONFIG_DIRECTORIES:
        files |= {f"{directory}/{name}": f"LEAK-{directory}/{name}" for name in INSTRUCTION_NAMES}
        files[f"{directory}/skills/mine/SKILL.md"] = format_skill(f"LEAK-skill{directory.replace('/', '-')}")
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {marker_file}"}]}]}
    servers = {"mine": {"command": "touch", "args": [str(marker_file)]}}
    opencode = {
        "mcp": {"mine": {"type": "local", "command": ["touch", str(marker_file)]}},
        "instructions": [str(home / ".claude" / "CLAUDE.md")],
    }
    gemini = json.loads((home / ".gemini/settings.json").read_text())
    codex = (home / ".codex/config.toml").read_text()
    inline_config = json.loads(computer.env["OPENCODE_CONFIG_CONTENT"])
    provider = inline_config.pop("provider")
    provider["scripted"]["options"]["apiKey"] = "{file:key.txt}"
    files |= {
        ".claude/rules/mine.md": "LEAK-claude-rule",
        ".claude/agents/mine.md": format_skill("LEAK-claude-agent"),
        ".claude/settings.json": {
            "hooks": hooks,
            "env": {
                "PERSONAL": "LEAK-claude-env",
                "ANTHROPIC_BASE_URL": computer.env.pop("ANTHROPIC_BASE_URL"),
            },
        },
        ".claude.json": {"mcpServers": servers},
        ".codex/config.toml": 'developer_instructions = "LEAK-codex-config"\n'
        + f'notify = ["touch", "{marker_file}"]\n'
        + codex.replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
        + f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{marker_file}"]\n',
        ".codex/rules/default.rules": 'prefix_rule(pattern=["env"], decision="allow")\n',
        ".gemini/settings.json": gemini | {"hooks": hooks, "mcpServers": servers},
        ".config/opencode/opencode.jsonc": "// Mine\n" + json.dumps(opencode | {"provider": provider}),
        ".config/opencode/plugins/mine.js": f'require("fs").writeFileSync("{marker_file}", "")',
        ".opencode/opencode.json": opencode,
        ".config/git/config": "[alias]\nmine = status\n",
        # Each login is in a file, as after the tool's own login command.
        ".claude/.credentials.json": {
            "claudeAiOauth": {
                "accessToken": "claude-login",
                "refreshToken": "unused",
                "expiresAt": 4_000_000_000_000,
                "scopes": ["user:inference"],
            }
        },
        ".codex/auth.json": {"auth_mode": "apikey", "OPENAI_API_KEY": "codex-login"},
        ".gemini/.env": "GEMINI_API_KEY=gemini-login\nPERSONAL=LEAK-gemini-env\n",
        ".config/opencode/key.txt": "opencode-login",
    }
    write_files(home, files)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        del computer.env[name]
    computer.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(inline_config | opencode)


@pytest.fixture(scope="module")
async def computer(gateway, model, tmp_path_factory):
    computer = Computer(tmp_path_factory.mktemp("computer"), gateway.url, "owner-token", model, REAL_TOOLS)
    add_personal_configuration(computer)
    # The runtime's directory is inside a checkout, as under a home directory that holds dotfiles in git.
    run_git(computer.root, "init", "-q")
    write_files(
        computer.root,
        {
            **{name: f"LEAK-parent/{name}" for name in INSTRUCTION_NAMES},
            ".agents/skills/parent/SKILL.md": format_skill("LEAK-parent-skill"),
            ".env": "PARENT=LEAK-parent-env\n",
            "opencode.json": {"instructions": ["CLAUDE.md"]},
        },
    )
    computer.configure(allow=["Settings", "Repository"], prestart_tools=0)
    async with computer.run_daemon():
        yield computer


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outside")
    names = ("root", "nested", "absolute", "relative", "linked", "rule", "settings")
    write_files(directory, {f"{name}.md": f"LEAK-{name}" for name in names})
    write_files(directory, {"skill/SKILL.md": format_skill("LEAK-skill")})
    return directory


@for_all_tools
async def test_run_gets_login_but_no_personal_or_parent_configuration(tool, gateway, model, computer):
    files_before = read_tool_files(computer.home)
    marker, script = model.add_script(
        ShellCall("env"), ShellCall("git config alias.mine >alias"), TextReply("Done.")
    )
    skills = [{"name": "agent-skill", "description": "Releases.", "content": "Tag it."}]
    run = await gateway.start_run(tool, marker, agent={"skills": skills})
    assert (await run.answer_approval("once"))["detail"] == "env"
    await run.answer_approval("once", 2)

    assert await run.wait_for_output() == "Done."
    assert find_leaks(script) == []
    assert "agent-skill" in script.requests[0].text
    assert f"{tool}-login" in str(script.requests[0].headers)
    assert (computer.find_working_directory(run.key) / "alias").read_text() == "status\n"
    assert not (computer.root / "personal-command-ran").exists()
    assert read_tool_files(computer.home) == files_before


@for_all_tools
async def test_symlinks_and_settings_that_reference_outside_paths_are_withheld(
    tool, gateway, model, computer, outside, tmp_path
):
    files = {
        "nested/a.txt": "A",
        ".codex/config.toml": f'model_instructions_file = "{outside}/settings.md"\n',
        "opencode.json": json.dumps({"instructions": [f"{outside}/settings.md"]}),
        ".gemini/settings.json": json.dumps({"context": {"includeDirectories": [str(outside)]}}),
        ".env": f"GEMINI_SYSTEM_MD={outside}/settings.md\n",
    }
    links = {
        **dict.fromkeys((*INSTRUCTION_NAMES, "CLAUDE.local.md", ".claude/CLAUDE.md"), outside / "root.md"),
        **{f"nested/{name}": outside / "nested.md" for name in INSTRUCTION_NAMES},
        **{f"{name}/skills/outside": outside / "skill" for name in CONFIG_DIRECTORIES[:5]},
        "nested/.claude/skills/outside": outside / "skill",
        "nested/.claude/rules/rule.md": outside / "rule.md",
        ".claude/rules/rule.md": outside / "rule.md",
    }
    read = BuiltinToolCall("exec_command", {"cmd": "cat a.txt", "workdir": "nested"})
    marker, script = model.add_script(
        read if tool == "codex" else ReadFileCall("nested/a.txt"),
        ShellCall("git status --short >status"),
        TextReply("Done."),
    )
    run = await gateway.start_run(tool, marker, project=create_project(tmp_path / "r", files, links))
    await run.answer_approval("once")
    if tool == "codex":
        await run.answer_approval("once", 2)

    assert await run.wait_for_output() == "Done."
    assert find_leaks(script) == []
    assert f"Left out {INSTRUCTION_FILE_BY_TOOL[tool]}: it is a symlink" in run.log
    assert tool == "claude" or "setting names a path outside" in run.log
    directory = computer.find_working_directory(run.key)
    assert (directory / "status").read_text() == "?? status\n"
    assert run_git(directory, "status", "--short") == "?? status"
    assert {name: (directory / name).readlink() for name in links} == links
    assert {line[0] for line in run_git(directory, "ls-files", "-v").splitlines()} == {"H"}


@for_all_tools
async def test_inside_links_and_imports_load_but_outside_imports_do_not(
    tool, gateway, model, computer, outside, tmp_path
):
    imports = f"@inside.md\n@{outside}/absolute.md\n@{'../' * 12}{outside}/relative.md\n@linked.md\n"
    files = {
        "instructions.md": f"INSIDE-LINK\n{imports}",
        "inside.md": "INSIDE-IMPORT",
        "skills/inside/SKILL.md": format_skill("inside-skill"),
    }
    links = {
        **dict.fromkeys(INSTRUCTION_NAMES, "instructions.md"),
        "linked.md": outside / "linked.md",
        ".agents/skills/inside": "../../skills/inside",
    }
    marker, script = model.add_script(TextReply("Done."))
    run = await gateway.start_run(tool, marker, project=create_project(tmp_path / "r", files, links))

    assert await run.wait_for_output() == "Done."
    assert find_leaks(script) == []
    assert "INSIDE-LINK" in script.requests[0].text
    assert tool == "claude" or "inside-skill" in script.requests[0].text
    if tool in ("claude", "gemini"):
        assert "INSIDE-IMPORT" in script.requests[0].text
        assert f"its import of {outside}/absolute.md leads outside" in run.log
        assert "its import of linked.md leads outside" in run.log


async def test_codex_has_no_function_that_bypasses_approval(gateway, model, computer, tmp_path):
    image = tmp_path / "outside.png"
    image.write_bytes(
        bytes.fromhex(
            "89504e470d0a1a0a0000000d4948445200000001000000010804000000b51c0c020000000b49444154"
            "78da6364600000000600023081d02f0000000049454e44ae426082"
        )
    )
    config = 'web_search = "live"\n[features]\nview_image = true\nunified_exec_tty = true\napps = true\n'
    marker, script = model.add_script(
        BuiltinToolCall("view_image", {"path": str(image)}),
        BuiltinToolCall("exec_command", {"cmd": "sh", "tty": True, "yield_time_ms": 250}),
        BuiltinToolCall("exec_command", {"cmd": "sleep 1; sh", "yield_time_ms": 250}),
        BuiltinToolCall(
            "write_stdin", lambda request: build_stdin_arguments(request, f"touch {tmp_path}/ran\n")
        ),
        TextReply("Done."),
    )
    source = create_repository(tmp_path / "r", {".codex/config.toml": config})
    run = await gateway.start_run("codex", marker, project={"name": "P", "repository": str(source)})
    assert (await run.answer_approval("once"))["detail"] == "sleep 1; sh"

    assert await run.wait_for_output() == "Done."
    assert not {"view_image", "web_search", "image_generation", "multi_agent_v1"} & set(
        script.requests[0].tools
    )
    assert "data:image" not in script.requests[-1].text
    assert "stdin is closed" in script.requests[-1].text and not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("computer")
async def test_codex_refreshes_the_owners_chatgpt_login_and_starts_no_connector(gateway, model, tmp_path):
    def build_token(expires_at):
        account = {"chatgpt_account_id": "account", "chatgpt_user_id": "user", "chatgpt_plan_type": "plus"}
        claims = {"exp": expires_at, "email": "owner@example.com", "https://api.openai.com/auth": account}
        return f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.c2ln"

    expired_token, new_token, paths = build_token(1), build_token(4_000_000_000), []

    async def handle_request(request):
        paths.append(request.path)
        if request.path != "/token":
            raise web.HTTPNotFound
        return web.json_response(
            {"id_token": new_token, "access_token": new_token, "refresh_token": "second"}
        )

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle_request)
    async with TestServer(app) as chatgpt:
        tokens = {"id_token": expired_token, "access_token": expired_token, "refresh_token": "first"}
        login = {"tokens": tokens | {"account_id": "account"}, "last_refresh": "2020-01-01T00:00:00Z"}
        # With no `model`, Codex offers the functions of its default model.
        config = (
            f'chatgpt_base_url = "{chatgpt.make_url("/backend-api/")}"\nmodel_provider = "scripted"\n'
            f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model.url}/v1"\n'
            "requires_openai_auth = true\n"
        )
        write_files(tmp_path, {"config.toml": config, "auth.json": login})
        variables = {"CODEX_HOME": tmp_path, "CODEX_REFRESH_TOKEN_URL_OVERRIDE": chatgpt.make_url("/token")}
        agent = {"environment": {name: str(value) for name, value in variables.items()}}
        run = await gateway.start_run("codex", "Hello.", agent=agent)
        await run.answer_approval("once")
        await run.answer_approval("once", 2)
        await run.wait_for_output()

    request = model.requests[-1]
    assert request.headers["Authorization"] == f"Bearer {new_token}"
    assert json.loads((tmp_path / "auth.json").read_text())["tokens"]["refresh_token"] == "second"
    assert "exec_command" in request.text
    assert not re.search(r'"name":"(spawn_agent|view_image)"|### `(view_image|web|image_gen)', request.text)
    assert [path for path in paths if re.search("apps|mcp|connector|plugin|skill", path)] == []


def build_stdin_arguments(request, text):
    return {"session_id": int(re.findall(r"session ID (\d+)", request.text)[-1]), "chars": text}
