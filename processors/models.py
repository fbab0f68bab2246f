from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator, RegexValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from processors import inline_secrets, registry, secrets, variables
from processors.failures import Broken
from processors.forms import SettingsError, SettingsForm
from processors.services.base import Service
from storage.fields import JSONText


class Configured(models.Model):
    """Something with a kind, whose settings are named by that kind's form."""

    kind = models.CharField(_("kind"), max_length=50)
    config = JSONText(default=dict, editable=False)
    sealed_secrets = models.TextField(blank=True, editable=False)

    # Keys that an import brings for the `<secret>` in its file. The stored ones come first.
    offered_keys: Mapping[str, str] = {}
    # Where `configure` met a `<secret>` that stands for no key.
    _keyless: inline_secrets.Place | None = None

    class Meta:
        abstract = True

    def save(self, *arguments: Any, **options: Any) -> None:
        if self._keyless:
            problem = _("No key is stored for “%(place)s”. Write the key in place of <secret>.")
            raise SettingsError(problem % {"place": self._keyless.label}, self._keyless.setting)
        super().save(*arguments, **options)

    @property
    def settings_form(self) -> type[SettingsForm]:
        raise NotImplementedError

    @property
    def secrets(self) -> dict[str, str]:
        return secrets.unseal(self.sealed_secrets)

    @property
    def inline_keys(self) -> inline_secrets.Keys:
        """What each `<secret>` in `config` stands for. Nothing, if the encryption key is lost."""
        try:
            return inline_secrets.among(self.secrets)
        except Broken:
            return {}

    @property
    def typed_config(self) -> dict[str, Any]:
        """`config` with its keys in their places, to compare with another. It must not be shown or stored."""
        keys = self.inline_keys
        return inline_secrets.reveal(self.settings_form, self.config, keys) if keys else self.config

    def with_stored_secrets(self, given: dict[str, Any]) -> dict[str, Any]:
        """`given`, with the stored value of each secret that it leaves empty."""
        try:
            stored = self.secrets
        except Broken:
            # Entering them again is the way out when the key is lost.
            is_entered = any(given.get(name) for name in self.settings_form.secret_names())
            if not is_entered and not inline_secrets.places(self.settings_form, self.config):
                raise
            return given
        names = [name for name in self.settings_form.secret_names() if name in stored and not given.get(name)]
        return {**given, **{name: stored[name] for name in names}}

    def configure(self, cleaned: dict[str, Any]) -> None:
        form = self.settings_form
        settings, secret = form.split(cleaned)
        self.config, keys = inline_secrets.hide(form, settings, {**self.offered_keys, **self.inline_keys})
        self.sealed_secrets = secrets.seal(secret | keys)
        keyless = [place for place in inline_secrets.places(form, self.config) if place.name not in keys]
        self._keyless = keyless[0] if keyless else None


class Connection(Configured):
    """One outside service, shared by funnels."""

    name = models.SlugField(_("name"), max_length=100, unique=True, allow_unicode=True)
    calls_per_second = models.FloatField(
        _("calls per second"),
        null=True,
        blank=True,
        validators=[MinValueValidator(0.01)],
        help_text=_("Shared by all funnels and workers. No limit if empty."),
    )

    # Counts the changes to its settings. With other credentials, a stored id may name a stranger's record.
    generation = models.PositiveIntegerField(default=0, editable=False)

    # Its state, kept by reliability.delivery.rate_limits.
    next_call_at = models.DateTimeField(null=True, editable=False)
    paused_until = models.DateTimeField(_("paused until"), null=True, editable=False)
    pauses_in_row = models.PositiveIntegerField(default=0, editable=False)
    slowed_rate = models.FloatField(null=True, editable=False)
    down_since = models.DateTimeField(_("not answering since"), null=True, editable=False)
    refused_since = models.DateTimeField(_("credentials refused since"), null=True, editable=False)
    last_ok_at = models.DateTimeField(_("last success"), null=True, editable=False)
    last_error = models.TextField(_("last error"), blank=True, editable=False)
    # Kept by reliability.delivery.pace.
    seconds_a_write = models.FloatField(null=True, editable=False)
    # Kept by processors.services.oauth.
    sealed_tokens = models.TextField(blank=True, editable=False)
    refreshing_until = models.DateTimeField(null=True, editable=False)

    class Meta:
        ordering = ["name"]
        verbose_name = _("connection")
        verbose_name_plural = _("connections")

    def __str__(self) -> str:
        return self.name

    @property
    def service_class(self) -> type[Service]:
        return registry.service(self.kind)

    @property
    def settings_form(self) -> type[SettingsForm]:
        return self.service_class.form

    def service(self) -> Service:
        return self.service_class(self)


def validate_table_name(name: str) -> None:
    if "{" in name or "}" in name:
        raise ValidationError(_("A table's name is not a template, so it cannot have braces."))
    # Two names must not look the same and be two tables.
    if not name.isprintable() or "  " in name:
        raise ValidationError(_("Write the name on one line, with one plain space between words."))


class Table(models.Model):
    """A built-in table: a destination that needs no account, and a list to look things up in."""

    name = models.CharField(_("name"), max_length=100, unique=True, validators=[validate_table_name])

    class Meta:
        ordering = ["name"]
        verbose_name = _("table")
        verbose_name_plural = _("tables")

    def __str__(self) -> str:
        return self.name


class Row(models.Model):
    table = models.ForeignKey(
        Table, models.CASCADE, related_name="rows", db_index=False, db_constraint=False, verbose_name=_("table")
    )
    key = models.TextField(_("key"))
    key_hash = models.CharField(max_length=32, editable=False)
    data = JSONText(_("data"))
    # The funnel that wrote it last, and that revision's rank: ranks compare within one funnel only.
    writer = models.BigIntegerField(default=0, editable=False)
    rank = models.TextField(blank=True, editable=False)
    updated_at = models.DateTimeField(_("changed"), default=timezone.now, editable=False)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["table", "key_hash"], name="one_row_a_key")]
        verbose_name = _("row")
        verbose_name_plural = _("rows")

    def __str__(self) -> str:
        return self.key


class Notice(models.Model):
    """A message from a `notice` step, kept until its reader next opens the admin."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    level = models.CharField(max_length=10)
    text = models.TextField()
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.text


class Memo(models.Model):
    """A paid service's answer, a value that `dedupe` has seen, or whom `assign` chose."""

    digest = models.CharField(max_length=32, primary_key=True)
    value = JSONText(null=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name_plural = _("remembered answers")

    def __str__(self) -> str:
        return self.digest


class Upload(models.Model):
    """A file given to a `file` source. Its content is in the database, since web and workers may share no disk."""

    # Not foreign keys: funnels are a layer above.
    processor_id = models.BigIntegerField(db_index=True)
    run_id = models.BigIntegerField(null=True)
    name = models.TextField()
    size = models.BigIntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
    confirmed_at = models.DateTimeField(null=True)
    read_at = models.DateTimeField(null=True)
    # The layout and the cursor, while it is half read.
    reading = JSONText(default=dict)
    rows = models.PositiveIntegerField(default=0)
    duplicates = models.PositiveIntegerField(default=0)

    class Meta:
        verbose_name = _("upload")
        verbose_name_plural = _("uploads")

    def __str__(self) -> str:
        return self.name

    @property
    def new(self) -> int:
        return self.rows - self.duplicates


class UploadChunk(models.Model):
    upload = models.ForeignKey(Upload, models.CASCADE, related_name="chunks", db_index=False)
    number = models.PositiveIntegerField()
    content = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["upload", "number"], name="one_chunk_a_place")]

    def __str__(self) -> str:
        return f"{self.upload_id}:{self.number}"


class KeptFile(models.Model):
    """A file that records carry as a value. It is in the database, since hosts may share no disk."""

    # The SHA-256 of its content, so the same file is stored once.
    ref = models.CharField(max_length=64, primary_key=True)
    content = models.BinaryField()
    # When a source or a step last kept it. Until then, what refers to it may not have been stored yet.
    kept_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        verbose_name = _("kept file")
        verbose_name_plural = _("kept files")

    def __str__(self) -> str:
        return self.ref


class Variable(models.Model):
    """See `processors.variables`."""

    name = models.CharField(
        _("name"),
        max_length=100,
        unique=True,
        validators=[RegexValidator(rf"\A{variables.NAME}\Z", _("Use Latin letters, digits and underscores."))],
        help_text=_("Templates read it as {{ meta.vars.NAME }}."),
    )
    value = models.TextField(_("value"), blank=True)

    class Meta:
        ordering = ["name"]
        verbose_name = _("value")
        verbose_name_plural = _("values")

    def __str__(self) -> str:
        return self.name

    def save(self, *arguments: Any, **options: Any) -> None:
        super().save(*arguments, **options)
        variables.read_anew()
