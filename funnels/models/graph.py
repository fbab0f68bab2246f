"""What exists: funnels, their processors, and the links between them."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, tzinfo
from functools import lru_cache
from typing import Any

from django.conf import settings
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from funnels.calendars import NO_HOLIDAYS, Calendar, validate_country
from funnels.windows import Window, every_day, working_days
from processors import addresses, inline_secrets, registry, zones
from processors.contract import Context, EventSource, Kind, PollingSource, Send, Source
from processors.failures import Broken, FailureClass
from processors.forms import SettingsError, SettingsForm
from processors.key_fields import key_fields
from processors.models import Configured, Connection
from storage.fields import JSONText
from storage.text import dumps, loads

AT_LEAST_ONE = [MinValueValidator(1)]


class Funnel(models.Model):
    class Execution(models.TextChoices):
        ASYNC = "async", _("In the background")
        SYNC = "sync", _("At once, for whoever starts it")

    class Siblings(models.TextChoices):
        PARALLEL = "parallel", _("In parallel")
        SEQUENTIAL = "sequential", _("One at a time, in order")

    slug = models.SlugField(_("slug"), max_length=100, unique=True, help_text=_("Its name in commands and files."))
    name = models.CharField(_("name"), max_length=200)
    description = models.TextField(_("description"), blank=True)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.PROTECT,
        related_name="funnels",
        verbose_name=_("owner"),
        help_text=_("Gets the alerts and the daily mail."),
    )
    deputy = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        null=True,
        blank=True,
        related_name="+",
        verbose_name=_("deputy"),
        help_text=_("Is told when the owner is away, or has not acknowledged an alert in four hours."),
    )
    time_zone = models.CharField(
        _("time zone"),
        max_length=64,
        default=zones.default_zone_name,
        validators=[zones.validate_zone],
        help_text=_("Such as Europe/Berlin, MSK or MSK+2."),
    )
    work_days = JSONText(_("working days"), default=working_days)
    work_from = models.TimeField(_("working hours from"), default=time(9))
    work_to = models.TimeField(_("working hours to"), default=time(18))
    holidays = models.CharField(
        _("holidays of"),
        max_length=40,
        blank=True,
        validators=[validate_country],
        help_text=_("A country, such as RU, or a region, such as DE-BY. Its holidays have no working hours."),
    )
    # ISO dates that correct the country's.
    days_off = JSONText(_("more days off"), default=list, blank=True)
    days_on = JSONText(_("more working days"), default=list, blank=True)

    execution = models.CharField(
        pgettext_lazy("how a funnel runs", "runs"), max_length=10, choices=Execution, default=Execution.ASYNC
    )
    siblings = models.CharField(_("sibling steps run"), max_length=10, choices=Siblings, default=Siblings.PARALLEL)
    amount_field = models.CharField(
        _("amount field"), max_length=200, blank=True, help_text=_("Reconciliation adds this field up.")
    )
    hourly_limit = models.PositiveIntegerField(
        _("records an hour"),
        null=True,
        blank=True,
        validators=AT_LEAST_ONE,
        help_text=_("Paces records from files and lists. Events are never paced."),
    )
    auto_reprocess = models.BooleanField(
        _("reprocess after an outage"),
        default=False,
        help_text=_("Entries queued because a service was down go again by themselves when it is back."),
    )
    daily_budget = models.PositiveBigIntegerField(
        _("tokens a day"),
        null=True,
        blank=True,
        validators=AT_LEAST_ONE,
        help_text=_("Once they are spent, paid steps wait for the next day."),
    )
    token_price = models.DecimalField(
        _("price of 1,000 tokens"), max_digits=12, decimal_places=6, default=0, validators=[MinValueValidator(0)]
    )

    alert_failed_runs = models.PositiveSmallIntegerField(_("failed runs in a row"), default=3, validators=AT_LEAST_ONE)
    alert_failure_percent = models.PositiveSmallIntegerField(
        _("percent failing in an hour"), default=20, validators=[MaxValueValidator(100)]
    )
    alert_queue_size = models.PositiveIntegerField(_("entries in the queue"), default=10)
    alert_queue_hours = models.PositiveSmallIntegerField(_("hours in the queue"), default=24, validators=AT_LEAST_ONE)
    alert_paused_hours = models.PositiveSmallIntegerField(_("hours paused"), default=4, validators=AT_LEAST_ONE)
    alert_silent_hours = models.PositiveSmallIntegerField(
        _("working hours with no record"), null=True, blank=True, validators=AT_LEAST_ONE
    )

    paused_at = models.DateTimeField(_("paused since"), null=True, editable=False)
    paused_until = models.DateTimeField(_("paused until"), null=True, editable=False)
    # An archived funnel is also paused.
    archived = models.BooleanField(_("archived"), default=False, editable=False)
    created_at = models.DateTimeField(_("created"), default=timezone.now, editable=False)

    class Meta:
        ordering = ["name"]
        verbose_name = _("funnel")
        verbose_name_plural = _("funnels")
        permissions = [("operate_funnel", _("Can run, cancel, pause and approve"))]

    def __str__(self) -> str:
        return self.name

    @property
    def zone(self) -> tzinfo:
        return zones.zone(self.time_zone)

    @property
    def paused(self) -> bool:
        return self.paused_at is not None

    @property
    def is_sync(self) -> bool:
        return self.execution == self.Execution.SYNC

    @property
    def one_at_a_time(self) -> bool:
        return self.is_sync or self.siblings == self.Siblings.SEQUENTIAL

    @property
    def calendar(self) -> Calendar:
        days_off, days_on = (frozenset(map(date.fromisoformat, days)) for days in (self.days_off, self.days_on))
        return Calendar(self.holidays, days_off, days_on, frozenset(self.work_days))

    @property
    def working_hours(self) -> Window:
        return Window(self.work_from, self.work_to, self.work_days, self.zone, self.calendar)

    def day(self, moment: datetime | None = None) -> date:
        return (moment or timezone.now()).astimezone(self.zone).date()


class Mode(models.TextChoices):
    AUTO = "auto", _("Auto")
    MANUAL = "manual", _("Manual")


class ProcessorQuerySet(models.QuerySet["Processor"]):
    def present(self) -> "ProcessorQuerySet":
        return self.filter(removed_at=None)

    def taking_posts(self) -> "ProcessorQuerySet":
        return self.filter(kind__in=[name for name, kind in registry.kinds().items() if kind.takes_posts])

    def taking_uploads(self) -> "ProcessorQuerySet":
        return self.filter(kind__in=[name for name, kind in registry.kinds().items() if kind.takes_uploads])

    def taking_events(self) -> "ProcessorQuerySet":
        return self.filter(kind__in=[name for name, kind in registry.kinds().items() if issubclass(kind, EventSource)])


class Processor(Configured):
    funnel = models.ForeignKey(Funnel, models.CASCADE, related_name="processors", verbose_name=_("funnel"))
    name = models.CharField(_("name"), max_length=100)
    mode = models.CharField(
        _("mode"),
        max_length=10,
        choices=Mode,
        default=Mode.AUTO,
        help_text=_("At a Manual step, records wait for a person."),
    )
    order = models.PositiveIntegerField(default=0, editable=False)
    connection = models.ForeignKey(Connection, models.PROTECT, null=True, editable=False, related_name="processors")
    # An event source's address: see `EventSource.listens_to`.
    listens_to = models.CharField(max_length=120, blank=True, editable=False, db_index=True)
    # A source's earlier `key` templates, by which it still knows the records that it brought then.
    earlier_keys = JSONText(default=list, editable=False)

    run_size = models.PositiveIntegerField(_("records in one run"), default=10_000, validators=AT_LEAST_ONE)
    parallel_runs = models.PositiveSmallIntegerField(_("runs at once"), default=1, validators=AT_LEAST_ONE)
    parallel_calls = models.PositiveSmallIntegerField(
        _("calls at once"), default=4, validators=[MinValueValidator(1), MaxValueValidator(32)]
    )
    read_back = models.BooleanField(
        _("read back"), default=False, help_text=_("Compare the receiver's copy ten minutes after sending.")
    )
    hourly_limit = models.PositiveIntegerField(
        _("records an hour"), null=True, blank=True, validators=AT_LEAST_ONE, help_text=_("Through this step.")
    )
    tokens_per_record = models.PositiveIntegerField(_("tokens a record"), default=0)

    delay = models.DurationField(_("wait after the previous step"), null=True, blank=True)
    run_at = models.DateTimeField(_("wait until"), null=True, blank=True)
    window_from = models.TimeField(_("window opens"), null=True, blank=True)
    window_to = models.TimeField(_("window closes"), null=True, blank=True)
    window_days = JSONText(_("window days"), default=every_day)
    window_time_zone = models.CharField(
        _("window's time zone"),
        max_length=64,
        blank=True,
        validators=[zones.validate_zone],
        help_text=_("The funnel's if empty."),
    )
    window_skip_holidays = models.BooleanField(
        _("closed on holidays"), default=False, help_text=_("By the calendar in the funnel's passport.")
    )

    # A removed processor stays as a row, so that its history can be read.
    removed_at = models.DateTimeField(_("removed"), null=True, editable=False)

    objects = ProcessorQuerySet.as_manager()

    class Meta:
        ordering = ["order", "id"]
        verbose_name = _("processor")
        verbose_name_plural = _("processors")

    def __str__(self) -> str:
        return self.name

    @property
    def kind_class(self) -> type[Kind]:
        return registry.kind(self.kind)

    @property
    def settings_form(self) -> type[SettingsForm]:
        return self.kind_class.form

    @property
    def traits(self) -> type[Kind]:
        """Its kind's class; the base class if that kind is no longer installed."""
        return registry.kinds().get(self.kind, Kind)

    def is_a(self, base: type[Kind]) -> bool:
        return issubclass(self.traits, base)

    @property
    def is_source(self) -> bool:
        return self.is_a(Source)

    @property
    def polls(self) -> bool:
        return self.is_a(PollingSource)

    @property
    def is_paced(self) -> bool:
        return self.polls and bool(self.funnel.hourly_limit)

    @property
    def is_inline(self) -> bool:
        return self.traits.inline

    @property
    def is_report(self) -> bool:
        """A send whose records leave together, as a report's rows do."""
        kind = self.traits
        return issubclass(kind, Send) and kind.gathers

    @property
    def takes_posts(self) -> bool:
        return self.traits.takes_posts

    @property
    def takes_uploads(self) -> bool:
        return self.traits.takes_uploads

    @property
    def is_auto(self) -> bool:
        return self.mode == Mode.AUTO

    @property
    def window(self) -> Window | None:
        has_hours = self.window_from is not None or self.window_to is not None
        if not (has_hours or len(self.window_days) < 7 or self.window_skip_holidays):
            return None
        tz = zones.zone(self.window_time_zone or self.funnel.time_zone)
        calendar = self.funnel.calendar if self.window_skip_holidays else NO_HOLIDAYS
        return Window(self.window_from or time(), self.window_to or time(), self.window_days, tz, calendar)

    @property
    def open_config(self) -> dict[str, Any]:
        """Its settings as a person gives them, without the secrets."""
        return {"connection": self.connection.name, **self.config} if self.connection else dict(self.config)

    @property
    def webhook_url(self) -> str:
        token = self.secrets.get("token") if self.takes_posts else None
        return f"{settings.SLUICE_URL}/hooks/{token}" if token else ""

    @staticmethod
    def hook_address(token: str) -> str:
        return addresses.of_posts(token)

    @staticmethod
    def table_address(name: str) -> str:
        return addresses.of_table(name)

    def configure(self, cleaned: dict[str, Any]) -> None:
        name = cleaned.get("connection")
        earlier_id = self.connection_id
        self.connection = Connection.objects.get(name=name) if name else None
        if earlier_id and earlier_id != self.connection_id:
            # A key in a header or a path was for the other service, and must be typed again.
            self.sealed_secrets = ""
        super().configure({key: value for key, value in cleaned.items() if key != "connection"})

    def build(self, moment: datetime | None = None, later_steps: Iterable["Processor"] | None = None) -> Kind:
        """Its kind, ready to work. Raises Broken if it cannot be."""
        form, sealed = self.settings_form, self.secrets
        keys = inline_secrets.among(sealed)
        given = inline_secrets.reveal(form, self.open_config, keys)
        given |= {name: value for name, value in sealed.items() if name not in keys}
        try:
            config = loads(_parsed(form, dumps(given)))
        except SettingsError as error:
            raise Broken(_("The settings are wrong: %(error)s") % {"error": error}) from None
        service = self.connection.service() if self.connection else None
        if service:
            service.add_inline_keys("step", keys)
        context = Context(
            service=service,
            zone=self.funnel.zone,
            moment=moment or timezone.now().astimezone(self.funnel.zone),
            funnel_id=self.funnel_id,
            processor_id=self.pk,
            user_id=self.funnel.owner_id,
            key_fields=self.key_fields(later_steps),
            masked={name: value for name, value in self.config.items() if value != given[name]} if keys else {},
        )
        return self.kind_class(config, context)

    def key_fields(self, later_steps: Iterable["Processor"] | None = None) -> list[str]:
        """The fields that it computes, and that a later step makes a key of."""
        later = self._later_steps() if later_steps is None else later_steps
        return key_fields((self.traits, self.config), ((each.traits, each.config) for each in later))

    def _later_steps(self) -> Iterator["Processor"]:
        links = list(Link.objects.filter(parent__funnel_id=self.funnel_id).select_related("child"))
        seen, pending = {self.pk}, [self.pk]
        while pending:
            parent_id = pending.pop()
            for link in links:
                if link.parent_id == parent_id and link.child_id not in seen:
                    seen.add(link.child_id)
                    pending.append(link.child_id)
                    yield link.child


@lru_cache(maxsize=2048)
def _parsed(form: Any, given: str) -> str:
    """Every run builds its kind, and a form is slow to validate."""
    return dumps(form.parse_stored(loads(given)))


class Progress(models.Model):
    """What the engine knows about a processor. Kept apart, so that saving an edit cannot turn it back."""

    processor = models.OneToOneField(Processor, models.CASCADE, primary_key=True, related_name="progress")
    position = JSONText(default=dict)
    # The unit, such as a file, that a source is in the middle of; and one whose reading was cancelled.
    reading = models.TextField(blank=True)
    cancelled_unit = models.TextField(blank=True)
    # Units, such as uploads, that had been handed to the source and were still unread at its last Cancel.
    cancelled_unread = JSONText(default=list)
    last_read_at = models.DateTimeField(null=True)
    last_ok_at = models.DateTimeField(null=True)
    last_probe_at = models.DateTimeField(null=True)
    # Why its runs fail, and when it tries again by itself.
    fault = models.CharField(max_length=20, blank=True, choices=FailureClass)
    fault_error = models.TextField(blank=True)
    fault_since = models.DateTimeField(null=True)
    faults_in_row = models.PositiveIntegerField(default=0)
    retry_at = models.DateTimeField(null=True, db_index=True)
    # Sets a split's numbered parts apart from another split's. Once parts have it, it must not change.
    part_prefix = models.TextField(blank=True)
    # Pacing: [time, count] of each release in the last hour, and when the next is due.
    paced = JSONText(default=list)
    pace_at = models.DateTimeField(null=True, db_index=True)

    def __str__(self) -> str:
        return str(self.processor)


class Branch(models.TextChoices):
    NEXT = "next", _("Next")
    YES = "yes", _("Yes")
    NO = "no", _("No")
    FAILURE = "failure", _("Failure")
    REMOVED = "removed", pgettext_lazy("branch", "Removed")


class Link(models.Model):
    parent = models.ForeignKey(Processor, models.CASCADE, related_name="child_links", verbose_name=_("parent"))
    child = models.ForeignKey(Processor, models.CASCADE, related_name="parent_links", verbose_name=_("child"))
    branch = models.CharField(_("branch"), max_length=10, choices=Branch, default=Branch.NEXT)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["parent", "child", "branch"], name="one_link_a_branch")]
        verbose_name = _("link")
        verbose_name_plural = _("links")

    def __str__(self) -> str:
        """As the funnel file spells it under `after`."""
        return self.parent.name if self.branch == Branch.NEXT else f"{self.parent.name}.{self.branch}"
