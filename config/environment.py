"""Reads the environment, and names the variable when its value is wrong."""

import ipaddress
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import environ
from django.core.exceptions import ImproperlyConfigured

from config.home import IN_CHECKOUT, PROJECT

T = TypeVar("T")

env = environ.Env()
for folder in (Path.cwd(), *([PROJECT] if IN_CHECKOUT else [])):
    if (folder / ".env").is_file():
        env.read_env(folder / ".env", encoding="utf-8-sig")


def text(name: str, default: str = "") -> str:
    return str(env.ENVIRON.get(name, "")).strip() or default


def read(name: str, default: str, parse: Callable[[str], T], expected: str) -> T:
    try:
        return parse(text(name, default))
    except (ValueError, KeyError, OSError, ImproperlyConfigured) as error:
        # The value is left out of the message: it may hold a password.
        raise ImproperlyConfigured(f"{name} must be {expected}.") from error


def choice(name: str, default: str, choices: tuple[str, ...]) -> str:
    return read(name, default, lambda value: choices[choices.index(value.lower())], f"one of {', '.join(choices)}")


def positive(value: str) -> int:
    if int(value) < 1:
        raise ValueError(value)
    return int(value)


def zone_name(value: str) -> str:
    return ZoneInfo(value).key


def networks(value: str) -> list[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    return [ipaddress.ip_network(part.strip(), strict=False) for part in value.split(",") if part.strip()]


def public_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise ValueError(value)
    return value.rstrip("/")


def database(url: str) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):
        config: dict[str, Any] = env.db_url_config(url)
    options = config.setdefault("OPTIONS", {})
    if "sqlite" in config.get("ENGINE", ""):
        config["ENGINE"] = "storage.sqlite"
        # Rarer checkpoints write an index page that many batches touch once, not once a batch.
        pragmas = ["synchronous=FULL", "cache_size=-24000", "wal_autocheckpoint=10000", "journal_size_limit=67108864"]
        # A statement of many rows keeps an undo log.
        pragmas += ["temp_store=MEMORY"]
        options.update(timeout=30, init_command=";".join(f"PRAGMA {pragma}" for pragma in pragmas))
    elif "postgresql" in config.get("ENGINE", ""):
        config["ENGINE"] = "storage.postgresql"
        options.setdefault("connect_timeout", 5)
        options.setdefault("prepare_threshold", 1)
    else:
        raise ValueError(url)
    return {**config, "CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}


def mail(url: str) -> dict[str, Any]:
    return dict(env.email_url_config(url)) if url else {}


def mail_oauth2(server: dict[str, Any]) -> dict[str, str]:
    """The OAuth2 settings for the `server` of EMAIL_URL, under a connection's names. Empty if none is set."""
    names = ("token_url", "client_id", "client_secret", "refresh_token", "scope")
    given = {name: text(f"SLUICE_MAIL_{name.upper()}") for name in names}
    if not any(given.values()):
        return {}
    read("SLUICE_MAIL_TOKEN_URL", "", public_url, "an http or https address")
    if not (given["refresh_token"] or (given["client_id"] and given["client_secret"])):
        raise ImproperlyConfigured(
            "Mail by OAuth2 needs SLUICE_MAIL_REFRESH_TOKEN, or SLUICE_MAIL_CLIENT_ID and SLUICE_MAIL_CLIENT_SECRET."
        )
    is_smtp = ".smtp." in server.get("EMAIL_BACKEND", "")
    if not (is_smtp and server["EMAIL_HOST_USER"]) or server["EMAIL_HOST_PASSWORD"]:
        raise ImproperlyConfigured(
            "With OAuth2, EMAIL_URL must have a user and no password, as in smtp+tls://ann%40example.com@host:587."
        )
    return given
