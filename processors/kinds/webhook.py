from django.core.validators import RegexValidator
from django.utils.translation import gettext_lazy as _

from processors.contract import EventSource
from processors.fields import SecretField
from processors.sources import SourceForm


class WebhookForm(SourceForm):
    token = SecretField(
        label=_("Token"),
        required=False,
        validators=[
            RegexValidator(r"^[A-Za-z0-9._~-]{16,200}\Z", _("Use 16 to 200 letters, digits, dashes or underscores."))
        ],
        help_text=_("The secret part of the address, /hooks/<token>. Generated if empty."),
    )


class Webhook(EventSource):
    name = "webhook"
    title = _("Webhook")
    help = _("Takes records that a form or another system posts: JSON, a form, or multipart.")
    form = WebhookForm
