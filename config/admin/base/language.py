"""Pages are in the language of the browser, or of its switch. Mails have a stored language of their own."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse, HttpResponseBadRequest
from django.utils import translation
from django.views.decorators.http import require_POST
from django.views.i18n import set_language

from reliability.models import Contact


@require_POST
def choose(request: HttpRequest) -> HttpResponse:
    """It only sets a cookie, so the sign-in page has the switch too."""
    if request.POST.get("language") not in dict(settings.LANGUAGES):
        return HttpResponseBadRequest(translation.gettext("Sluice does not have this language."))
    return set_language(request)


def remember_for_mails(request: HttpRequest) -> None:
    """Mails take the browser's language at the first sign-in. Later it is changed only in the contact details."""
    language = translation.get_language_from_request(request)
    own = "" if language == settings.LANGUAGE_CODE else language
    Contact.objects.get_or_create(user_id=request.user.pk or 0, defaults={"language": own})
