"""The states of a candidate, and the only moves between them. No I/O.

1. A final state stays final. Another try is another candidate.
2. A candidate is promoted only from `waiting`, which only a finished evaluation reaches.
3. No state is entered again after a verdict, so nothing is promoted twice.
"""

from typing import Literal, get_args

from sandgate.errors import Conflict

State = Literal[
    "queued",
    "evaluating",
    "set_aside",  # it kept breaking workers; it has no verdict and can be retried
    "waiting",  # it passed, and needs a person
    "promoted",
    "rolled_back",
    "rejected",  # by the static check, shadow replay, the gate or confirmation
    "archived",  # it passed, but a better one was submitted with it
    "declined",  # by a person
    "stale",  # the active version or the project changed under it
    "cancelled",
]
STATES: tuple[State, ...] = get_args(State)

_MOVES: dict[State, set[State]] = {
    "queued": {"evaluating", "rejected", "stale", "cancelled"},
    "evaluating": {"set_aside", "waiting", "rejected", "archived", "stale", "cancelled"},
    "set_aside": {"queued", "stale", "cancelled"},
    "waiting": {"promoted", "declined", "stale", "cancelled"},
    "promoted": {"rolled_back"},
}

FINAL = tuple(state for state in STATES if state not in _MOVES)
IN_PROGRESS: tuple[State, ...] = ("queued", "evaluating")
# These rest on the active version and the project's revision, and go stale when either moves.
OPEN = tuple(state for state in STATES if "stale" in _MOVES.get(state, ()))


def check_move(candidate_id: str, state: State, target: State) -> None:
    if target not in _MOVES.get(state, ()):
        sources = " or ".join(source for source, moves in _MOVES.items() if target in moves)
        raise Conflict(
            f"candidate {candidate_id} is {state}; only one that is {sources} can become {target}"
        )


def answers_resubmission(state: State, *, by_operator_request: bool = False) -> bool:
    """Whether a record in this state stands for the same content, submitted again.

    A refusal always stands, so that trying again buys no new roll of the dice. A change that was
    rolled back or passed over comes back only when an operator asks for it by name.
    """
    if state in ("stale", "cancelled"):
        return False
    return not (by_operator_request and state in ("archived", "rolled_back"))
