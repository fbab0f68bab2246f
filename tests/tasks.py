"""Tasks that tests give to real workers."""

import os
import signal
import time

from django.db import transaction

from reliability.models import Mark


def freeze_in_transaction(path):
    with transaction.atomic():
        Mark.touch("frozen")
        path.touch()
        os.kill(os.getpid(), signal.SIGSTOP)


def occupy(path):
    path.touch()
    while path.exists():
        time.sleep(0.1)
