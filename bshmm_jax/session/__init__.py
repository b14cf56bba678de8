"""The labelling loop as people meet it: on a table, with names, and answer by answer."""

from bshmm_jax.session.dialogue import Question, Session, View
from bshmm_jax.session.table_session import TableSession
from bshmm_jax.session.tables import TableLoop

__all__ = ["Question", "Session", "TableLoop", "TableSession", "View"]
