"""Signed tokens: run tokens, and the internal token with which services authenticate to each other."""

import jwt

from callup_chassis.settings import Settings

RUN_TOKEN_PREFIX = "cur_"


class TokenSigner:
    """Signs with the first key of CALLUP_SECRET_KEYS, and verifies with all of them."""

    def __init__(self, settings: Settings) -> None:
        self._keys = [jwt.Key.from_secret(key.get_secret_value(), "HS256") for key in settings.secret_keys]
        self.internal_token = self._sign_token(audience="internal", subject="callup")
        self._verified_internal_tokens = {self.internal_token}

    def create_run_token(self, run_id: str) -> str:
        """The token has no expiry: each use checks the run's state, so it is invalid once the run ends."""
        return RUN_TOKEN_PREFIX + self._sign_token(audience="run", subject=run_id)

    def verify_run_token(self, token: str) -> str | None:
        """Return the run id, or None if `token` is not a valid run token."""
        return self._verify_token(token.removeprefix(RUN_TOKEN_PREFIX), audience="run")

    def is_internal_token(self, token: str) -> bool:
        if token not in self._verified_internal_tokens and self._verify_token(token, audience="internal"):
            self._verified_internal_tokens.add(token)
        return token in self._verified_internal_tokens

    def _sign_token(self, *, audience: str, subject: str) -> str:
        return jwt.encode({"aud": audience, "sub": subject}, self._keys[0])

    def _verify_token(self, token: str, *, audience: str) -> str | None:
        """Return the token's subject, or None if no key verifies it for `audience`."""
        for key in self._keys:
            try:
                return str(jwt.decode(token, key, audience=audience)["sub"])
            except jwt.InvalidTokenError:
                continue
        return None
