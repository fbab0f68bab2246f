"""Who hears about a funnel: its owner, else the deputy, else the administrators."""

from django.contrib.auth.models import User
from django.db.models import Q
from django.utils.translation import gettext as _

from funnels.models import Funnel
from reliability.models import Contact


def name_of(user: User) -> str:
    return user.get_full_name() or user.get_username()


def can_be_mailed(user: User) -> bool:
    return user.is_active and bool(user.email)


def administrators() -> list[User]:
    """Those who can be mailed."""
    in_charge = Q(is_superuser=True) | Q(groups__name="Administrator", is_staff=True)
    return list(User.objects.filter(in_charge, is_active=True).exclude(email="").distinct().order_by("id"))


def readers(funnel: Funnel) -> list[User]:
    """Never empty. If nobody can be mailed it is the owner, whose messages then wait in the outbox."""
    named = _named(funnel)
    for person in named:
        if can_be_mailed(person) and not _is_away(person, funnel):
            return [person]
    # Someone who is away may still read their mail, when nobody has been named to stand in.
    away = [person for person in named if can_be_mailed(person)]
    return list(dict.fromkeys([*away[:1], *administrators()])) or [funnel.owner]


def without_address(funnel: Funnel) -> list[User]:
    """Those who were passed over only for that. They may still be reached in a chat."""
    passed_over = []
    for person in _named(funnel):
        if person.is_active and not _is_away(person, funnel):
            if person.email:
                break
            passed_over.append(person)
    return passed_over


def second_line(funnel: Funnel) -> list[User]:
    """Who is told of an alert that nobody has acknowledged."""
    if not funnel.deputy:
        return []
    return [funnel.deputy] if can_be_mailed(funnel.deputy) else administrators()


def why_told(reader: User, owner: User) -> str:
    """For someone who gets the owner's message. Nothing for the owner."""
    if reader == owner:
        return ""
    if not owner.is_active:
        reason = _("You get this in place of %(owner)s, whose account is deactivated.")
    elif not owner.email:
        reason = _("You get this in place of %(owner)s, who has no e-mail address.")
    else:
        reason = _("You get this in place of %(owner)s, who is away or has not acknowledged an alert.")
    return reason % {"owner": name_of(owner)}


def _named(funnel: Funnel) -> list[User]:
    return [funnel.owner, funnel.deputy] if funnel.deputy else [funnel.owner]


def _is_away(person: User, funnel: Funnel) -> bool:
    contact = Contact.objects.filter(user=person).first()
    return contact is not None and contact.is_away(funnel.day())
