"""The backlog, and its two approvals."""

from sandgate.client.connection import OPERATE, READ, SUBMIT, Connection
from sandgate.rules.backlog import WHOLE_AGENT, Status
from sandgate.views import Page
from sandgate.views.backlog import BacklogItem


class BacklogCalls(Connection):
    def suggest(
        self,
        project: str,
        suggestion: str,
        target_component_path: str = WHOLE_AGENT,
        *,
        priority: int = 0,
        is_critical_target: bool = False,
    ) -> BacklogItem:
        body = {
            "target_component_path": target_component_path,
            "suggestion": suggestion,
            "priority": priority,
            "is_critical_target": is_critical_target,
        }
        return self.call(BacklogItem, SUBMIT, "POST", "projects", project, "backlog", body=body)

    def backlog(
        self,
        project: str | None = None,
        status: Status | None = None,
        *,
        cursor: int | None = None,
        limit: int = 50,
    ) -> Page[BacklogItem]:
        query = {"project": project, "status": status, "cursor": cursor, "limit": limit}
        return self.call(Page[BacklogItem], READ, "GET", "backlog", query=query)

    def item(self, item_id: str) -> BacklogItem:
        return self.call(BacklogItem, READ, "GET", "backlog", item_id)

    def approve_item(
        self, item_id: str, digest: str | None = None, reason: str = ""
    ) -> BacklogItem:
        """Without a digest, let the work start. With one, promote the change that has it."""
        body = {"digest": digest, "reason": reason}
        return self.call(BacklogItem, OPERATE, "POST", "backlog", item_id, "approve", body=body)

    def reject_item(self, item_id: str, reason: str = "") -> BacklogItem:
        body = {"reason": reason}
        return self.call(BacklogItem, OPERATE, "POST", "backlog", item_id, "reject", body=body)
