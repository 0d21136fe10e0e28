"""The choice log."""

from sandgate.api.guard import Anyone, Cursor, Limit, Services, Submitter, guarded_router
from sandgate.views import Page
from sandgate.views.choices import Choice, NewChoice

router = guarded_router(prefix="/godel/choices", tags=["choices"])


@router.get("")
def list_choices(
    caller: Anyone,
    service: Services,
    source_agent: str | None = None,
    choice_type: str | None = None,
    project: str | None = None,
    candidate_id: str | None = None,
    cycle_id: str | None = None,
    cursor: Cursor = None,
    limit: Limit = 50,
) -> Page[Choice]:
    """Newest first. A generator gets its own posts, and records that hold no hidden results."""
    return service.choices.page(
        caller,
        source_agent=source_agent,
        choice_type=choice_type,
        project=project,
        candidate_id=candidate_id,
        cycle_id=cycle_id,
        cursor=cursor,
        limit=limit,
    )


@router.post("", status_code=201)
def post_choice(caller: Submitter, service: Services, choice: NewChoice) -> Choice:
    """Record a choice under the token's name. To say how one turned out, set `outcome_of`."""
    return service.choices.post(caller, choice)
