"""Notification targets."""

from sandgate.api.guard import Admin, Services, guarded_router
from sandgate.views.notify import Target, TargetState

router = guarded_router(prefix="/notifications", tags=["notifications"])


@router.get("")
def list_targets(caller: Admin, service: Services) -> list[TargetState]:
    return service.notifications.targets(caller)


@router.put("/{name}")
def set_target(caller: Admin, service: Services, name: str, target: Target) -> TargetState:
    """Add or replace a target. Only this reply holds a webhook's signing secret."""
    return service.notifications.set(caller, name, target)


@router.delete("/{name}")
def remove_target(caller: Admin, service: Services, name: str) -> TargetState:
    return service.notifications.remove(caller, name)


@router.post("/{name}/test", status_code=202)
def test_target(caller: Admin, service: Services, name: str) -> TargetState:
    """Queue a test message. The list of targets shows how it went."""
    return service.notifications.test(caller, name)
