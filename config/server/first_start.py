"""What `serve` does so that a fresh install is usable at once."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils.crypto import get_random_string
from django.utils.translation import gettext as _

from config.funnel_file import importing, parsing
from config.web import proxies
from funnels.models import Funnel, Processor
from processors.contract import Arrival
from reliability.models import Mark
from scheduling.actions import funnels as funnel_actions
from scheduling.engine import events
from storage.text import parse

DEMO = Path(__file__).parent.parent / "demo"


def assume_address(host: str, port: int) -> None:
    """Without SLUICE_URL, links lead to where the server listens. The workers inherit this."""
    if not os.environ.get("SLUICE_URL"):
        reachable = "127.0.0.1" if host in ("0.0.0.0", "::") else host
        name = f"[{reachable}]" if ":" in reachable else reachable
        settings.SLUICE_URL = os.environ["SLUICE_URL"] = f"http://{name}:{port}"
        settings.ALLOWED_HOSTS.append(name)


def make_admin() -> str | None:
    """The first admin's password, if there was no user."""
    if User.objects.exists():
        return None
    password = get_random_string(16)
    User.objects.create_superuser("admin", settings.SLUICE_ADMIN_EMAIL, password)
    return password


def demo_warning(host: str) -> str:
    if proxies.is_loopback(host) and proxies.is_loopback(urlsplit(settings.SLUICE_URL).hostname or ""):
        return ""
    return _(
        "Warning: the demo's webhook token is public, and other machines can reach this server. "
        "Anyone can post to the demo until you change the token or archive its funnel."
    )


@transaction.atomic
def load_examples() -> None:
    """Once only, so that an example which was changed or archived stays so."""
    owner = User.objects.order_by("-is_superuser", "id").first()
    if Mark.last("demo") or not owner:
        return
    Mark.touch("demo")
    shutil.copytree(DEMO / "files", settings.SLUICE_HOME / "files", dirs_exist_ok=True)
    for path in sorted(DEMO.glob("*.yaml")):
        document = parsing.parse(path.read_bytes()) | {"owner": owner.get_username()}
        if Funnel.objects.filter(slug=document["slug"]).exists():
            continue
        funnel = importing.import_document(document).funnel
        for hook in Processor.objects.filter(funnel=funnel).taking_posts():
            events.arrive(hook, [Arrival(body) for body in parse((DEMO / "posts.json").read_bytes())])
        funnel_actions.run(funnel, None, whole=False)
