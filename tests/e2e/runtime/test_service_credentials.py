"""`callup runtime install` keeps credentials out of the service's file, and logs mask them."""

import json
import stat

from tests.e2e.runtime.programs import build_shell_program

CREDENTIALS = {
    "AWS_BEARER_TOKEN_BEDROCK": "s3cret-bedrock",
    "ANTHROPIC_CUSTOM_HEADERS": "X-Gateway: s3cret-header\nX-Other: s3cret-other",
    "OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"p": {"options": {"apiKey": "s3cret-config"}}}}),
}


async def test_credentials_reach_the_service_only_through_the_private_file(
    isolated_gateway, isolated_computer
):
    computer = isolated_computer
    (computer.root / "bin" / "systemctl").symlink_to("/bin/true")
    unit_file = computer.home / ".config/systemd/user/callup-runtime.service"
    environment_file = computer.runtime_directory / "private" / "environment.json"
    program = build_shell_program(
        'echo "$AWS_BEARER_TOKEN_BEDROCK ${ANTHROPIC_CUSTOM_HEADERS##* } s3cret-config"'
    )
    computer.configure(tools={"echo": program}, pass_environment=list(CREDENTIALS))
    plain_environment = computer.env
    computer.env = plain_environment | CREDENTIALS

    status, output = await computer.run_cli("install")
    assert status == 0 and f"does not get {', '.join(sorted(CREDENTIALS))}" in output
    assert "s3cret" not in unit_file.read_text() and not environment_file.exists()

    status, output = await computer.run_cli("install", "--save-credentials")
    assert status == 0 and "s3cret" not in unit_file.read_text() + output
    assert stat.S_IMODE(environment_file.stat().st_mode) == 0o600

    computer.env = plain_environment
    await computer.start("--service")
    await computer.wait_until_online()
    assert await (await isolated_gateway.start_run("echo")).wait_for_output() == "[secret] [secret] [secret]"
    assert "s3cret" not in json.dumps(isolated_gateway.frames)

    unit_file.write_text(unit_file.read_text() + 'Environment="AWS_BEARER_TOKEN_BEDROCK=s3cret-bedrock"\n')
    assert "callup-runtime.service sets AWS_BEARER_TOKEN_BEDROCK." in (await computer.run_cli("doctor"))[1]
    assert (await computer.run_cli("uninstall"))[0] == 0 and not environment_file.exists()
