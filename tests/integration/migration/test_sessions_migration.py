"""Sessions, sign-in links and runtimes that the release stored."""

CSRF = {"X-Callup-CSRF": "1"}


async def test_a_session_and_a_link_leave_the_directory_and_still_work(upgraded):
    data, anonymous = upgraded.data, upgraded.team.create_client(None)
    cookie = {"Cookie": f"{data.session_cookie_name}={data.session_secret}"}
    directory = upgraded.get_database("comments").directory

    assert directory.count_documents({"purpose": {"$in": ["session", "sign_in"]}}) == 0
    assert (await anonymous.get("/v1/me", headers=cookie))["name"] == "Bob"
    assert data.session["id"] in [session["id"] for session in await data.bob.list_all("/v1/sessions")]
    await anonymous.post("/v1/sessions/link", {"code": data.sign_in_link["code"]}, headers=CSRF)


async def test_a_runtime_is_listed_under_the_token_created_just_before_it(upgraded):
    data = upgraded.data

    tokens = {token["id"]: token["runtime_ids"] for token in await data.carol.list_all("/v1/tokens")}

    assert tokens.pop(data.computer_token["id"]) == [data.computer_runtime["id"]]
    assert not any(tokens.values())
