"""The replies that a try lacks, since it sends nothing. A step that needs one cannot be judged."""

import re

from django.utils.translation import gettext as _

from funnels.parcels import Parcel
from processors import paths
from processors.failures import Missing
from scheduling.dry_run.results import Visit


class AbsentReplies:
    def __init__(self) -> None:
        # By packet: the fields that a reply would have filled, each with the name of the step that saves it.
        self._fields: dict[int, dict[str, str]] = {}

    def note_child(self, parent: Parcel, child: Parcel, visit: Visit) -> None:
        fields = dict(self._fields.get(parent.id, {}))
        if visit.sends is not None:
            # The ledger puts an empty object in place of the reply.
            saved = [name for name, value in visit.output.items() if value == {} and visit.data.get(name) != {}]
            fields |= {paths.fold(name): visit.processor.name for name in saved}
        if fields:
            self._fields[child.id] = fields

    def excuse(self, parcel: Parcel, visit: Visit) -> None:
        """Take the visit's failure back, if all that the record lacks would have come in a reply."""
        if not isinstance(visit.failure, Missing):
            return
        fields = self._fields.get(parcel.id, {})
        senders = [fields.get(paths.fold(re.split(r"[.\[]", path)[0])) for path in visit.failure.fields]
        if senders and all(senders):
            said = _("This try ends here: “%(field)s” would come in the reply to “%(step)s”, and nothing was sent.")
            visit.stuck = said % {"field": visit.failure.fields[0], "step": senders[0]}
            visit.failure, visit.lacks_reply = None, True
