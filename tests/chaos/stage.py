"""The database, the site and the CRM of one run, set up together and taken down together."""

from contextlib import ExitStack, contextmanager

from tests.chaos.postgres import Postgres
from tests.chaos.site import Site
from tests.chaos.storm import Storm


@contextmanager
def staged(folder, database, *, lease, network=None, **options):
    """A storm that is ready to run. With a network, which needs PostgreSQL, the workers are on its hosts."""
    with ExitStack() as stack:
        postgres = None
        if database == "postgresql":
            links = [each.to_database for each in network.namespaces] if network else []
            postgres = stack.enter_context(Postgres(links=links))
            postgres.start()
        site = Site(folder, postgres.url if postgres else f"sqlite:///{folder}/chaos.sqlite3", lease)
        if network:
            site.spread_over(network, postgres)
        storm = Storm(site, postgres=postgres, **options)
        stack.enter_context(storm.receivers())
        yield storm
