import threading
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.utils.translation import gettext as _

from config.management import base
from config.server import draining, first_start, home_lock, resting, upgrades, web_server
from funnels import sealing
from processors import keyring
from scheduling.triggers import intake
from scheduling.workers import forks, preloading, supervisor


class Command(base.Command):
    help = "Migrate, make the first admin if there is no user, and run the web server and the workers."
    requires_system_checks = "__all__"

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--demo", action="store_true", help="load the example funnels, the first time")
        parser.add_argument("--host", default="127.0.0.1", metavar="H")
        parser.add_argument("--port", type=int, default=8000, metavar="P")
        parser.add_argument("--no-workers", action="store_true", help="leave the work to `work` or `tick --drain`")

    @home_lock.using_home()
    def handle(self, demo: bool, host: str, port: int, no_workers: bool, **options: Any) -> None:
        stop = supervisor.stop_on_signals()
        first_start.assume_address(host, port)
        preloading.preload()
        with nullcontext() if no_workers else supervisor.first_cluster() as cluster:
            if not supervisor.wait_for_database(stop):
                return
            resting.use_one_heap()
            server = _listen(host, port)
            self._prepare(demo, host)
            threading.Thread(target=server.run, daemon=True).start()
            web = draining.drain_on(stop, server)
            resting.start(server)
            self.say(_("Sluice is at %(url)s/admin/ (Ctrl-C stops it).") % {"url": settings.SLUICE_URL})
            self.stdout.flush()
            if no_workers:
                stop.wait()
            else:
                intake.may_work.set()
                supervisor.supervise(stop, cluster)
            web.join()

    def _prepare(self, demo: bool, host: str) -> None:
        # Migrating takes up to 50 MB, which this process could never give back.
        if copy := forks.call_apart(upgrades.migrate):
            self.say(_("The database was upgraded. As it was before, it is in %(path)s.") % {"path": copy})
        keyring.verify()
        keyring.make_first()
        sealing.seal_stored()
        if password := first_start.make_admin():
            self.say(_("Sign in as admin with the password %(password)s (shown only now).") % {"password": password})
        if demo:
            first_start.load_examples()
            if warning := first_start.demo_warning(host):
                self.stderr.write(warning)


def _listen(host: str, port: int) -> Any:
    try:
        return web_server.listen(host, port)
    except (OSError, ValueError, OverflowError) as error:
        place = {"place": f"{host}:{port}", "cause": getattr(error, "strerror", None) or error}
        raise base.wrong_input(_("Cannot listen on %(place)s: %(cause)s.") % place) from None
