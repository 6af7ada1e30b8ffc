"""`query`, as a method of requests."""

from triskel.cluster.request import Request
from triskel.cluster.text import quoted
from triskel.errors import ArgumentError
from triskel.sql.accounts import people
from triskel.sql.answering import Answering, check_options
from triskel.sql.budgets import capping
from triskel.sql.private.answering import PrivateAnswering
from triskel.sql.private.plans import PrivatePlan
from triskel.sql.requests import Method, Telling
from triskel.tables.session import Session


def _plan(session: Session, request: Request) -> Answering:
    if request.query is None:
        raise ArgumentError("A query needs its SQL.")
    check_options(request.min_count, request.out)
    out = session.path(request.out)
    if request.epsilon is None:
        return Answering(session, request.min_count, out)
    return PrivateAnswering(session, PrivatePlan(session, request), out)


def _tell(plan: Answering, request: Request) -> Telling:
    if isinstance(plan, PrivateAnswering):
        threshold = plan.private.protection()
    elif request.min_count > 1:
        threshold = f"A row, or a figure, is withheld if it rests on fewer than {people(request)}."
    else:
        threshold = "NONE. A row of the result may be one person's record."
    result = f"the query's result, with the columns {quoted(plan.names)}"
    return Telling("a SQL query", result, threshold, kept=request.out is not None)


QUERY = Method("query", _plan, _tell, capping, private=True)
