from django.dispatch import Signal

# Sent with `funnel_id`, inside the transaction that changes a funnel's passport, graph or schedule.
funnel_edited = Signal()
